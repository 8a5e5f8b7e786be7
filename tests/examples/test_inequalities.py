import torch
from sklearn.datasets import load_breast_cancer

from examples.inequalities import RULES, main


def test_the_real_rows_obey_the_rules():
    table = torch.tensor(load_breast_cancer().data)
    assert RULES.holds(mean=table[:, :10], worst=table[:, 20:], unit=torch.ones(10)).all()


def test_graded_comparisons_cut_violations_on_held_out_rows(capsys):
    main(["--seeds", "1", "--steps", "150"])
    out, err = capsys.readouterr()
    without = float(err.removeprefix("no rules: ").split("%")[0])
    assert float(out.split(": ")[1]) < without / 2
