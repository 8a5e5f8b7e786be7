import itertools

import pytest
import torch

import iltn
from examples import mnist_addition
from examples.digits import Digits


def test_the_loss_is_minus_the_log_probability_of_the_total():
    logits = torch.randn(4, 10, dtype=torch.float64)
    chances, totals = logits.softmax(1), torch.zeros(199, dtype=torch.float64)
    for a, b, c, d in itertools.product(range(10), repeat=4):
        totals[10 * (a + c) + b + d] += chances[range(4), [a, b, c, d]].prod()
    sat = mnist_addition.addition(2)(digit=iltn.Logits(logits), total=torch.arange(199))
    torch.testing.assert_close(sat.loss, -totals.log())


@pytest.mark.parametrize("digits", [1, 4, 18])
def test_each_picture_is_dealt_once_and_the_totals_are_right(digits):
    labels = torch.randint(10, (150,))
    data = Digits(torch.arange(150.0).view(-1, 1, 1, 1), labels)
    pictures, totals = mnist_addition.in_pairs(data, digits, torch.default_generator)
    dealt = pictures.flatten(1).long()
    assert len(dealt.unique()) == dealt.numel() > 150 - 2 * digits
    written = ["".join(map(str, row)) for row in labels[dealt].tolist()]
    assert totals.tolist() == [int(row[:digits]) + int(row[digits:]) for row in written]


def test_digits_are_learned_from_sums_alone(capsys):
    mnist_addition.main(["--steps", "80"])
    name, figure = capsys.readouterr().out.splitlines()[-1].split(": ")
    assert name == "sum accuracy"
    assert float(figure) > 0.7


@pytest.mark.parametrize(
    ("arguments", "cause"), [(["--digits", "19"], "64 bits"), (["--mnist", "."], "no MNIST file")]
)
def test_bad_options_are_refused_with_their_cause(arguments, cause, capsys):
    with pytest.raises(SystemExit):
        mnist_addition.main(arguments)
    assert cause in capsys.readouterr().err
