import random

import pytest
import torch

from examples import visudo
from examples.digits import Digits


def is_valid(grid):
    boxes = grid.view(3, 3, 3, 3).transpose(1, 2).reshape(9, 9)
    return all(sorted(unit) == [*range(9)] for unit in torch.cat([grid, grid.T, boxes]).tolist())


def test_grids_are_labelled_truly_and_valid_ones_share_no_picture():
    digits = Digits(torch.zeros(1800, 1, 1, 1), torch.arange(1800) % 10)
    grids = visudo.write_grids(digits, 20, random.Random(0))
    shown = digits.labels[grids.cells]
    assert [is_valid(grid) for grid in shown] == grids.valid.tolist() == [True] * 20 + [False] * 20
    assert shown.max() == 8
    assert len(grids.cells[:20].unique()) == 20 * 81


def test_the_threshold_judges_the_most_grids_right():
    scores, valid = torch.tensor([9.0, 1, 2, 3, 4, 6, 8]), torch.tensor([1, 0, 1, 0, 0, 1, 1]) > 0
    assert visudo.best_threshold(scores, valid) == 5


def test_it_learns_from_validity_alone(capsys):
    visudo.main(["--steps", "200", "--test-size", "40"])
    plain, ours = (float(line.split(": ")[1]) for line in capsys.readouterr().out.splitlines())
    assert plain < 0.65 < ours


def test_missing_files_are_named(tmp_path, capsys):
    with pytest.raises(SystemExit):
        visudo.main(["--mnist", str(tmp_path)])
    assert "no MNIST file" in capsys.readouterr().err
