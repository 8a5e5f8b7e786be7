import random

import pytest
import torch
from PIL import Image

import iltn
from examples.digits import DigitNet, load_digits
from examples.puzzles.generate import sudokus
from examples.puzzles.handwriting import choose_glyphs
from examples.visual_sudoku import main, train


def save(path, puzzles):
    path.write_text("\n".join("".join(map(str, (p + 1).flatten().tolist())) for p in puzzles))
    return str(path)


def test_digits_are_learned_from_the_blank_cells_alone():
    torch.manual_seed(0)
    seen, unseen = load_digits()
    puzzles, solutions = sudokus(160, 45, random.Random(0))
    network, reasoner = DigitNet(9, width=8), iltn.Reasoner(iltn.kb.sudoku(9)).eval()
    blanks = solutions.masked_fill(puzzles >= 0, -1)
    train(network, reasoner, seen.images, choose_glyphs(puzzles, seen), blanks, epochs=3)
    unseen = unseen[unseen.labels > 0]
    assert (network.read(unseen.images).argmax(1) + 1 == unseen.labels).float().mean() > 0.8


def test_the_command_learns_the_rules_and_solves_most_unseen_grids(tmp_path, capsys):
    sizes = ["--train-size", "240", "--test-size", "40", "--epochs", "3", "--step-updates", "60"]
    main([*sizes, "--steps", "48", "--learn-rules", "--seed", "0", "--out", str(tmp_path)])
    lines = capsys.readouterr().out.splitlines()
    assert sum("all different" in line for line in lines) == 27
    report = dict(line.split(": ") for line in lines[28:])
    assert list(report)[-1] == "grids solved"
    # Seeds 0 to 2 solve 85% to 93%, and an untrained network solves none.
    solved = float(report["grids solved"])
    assert solved >= 0.7
    # The rules must overrule misreadings: those seeds read at most 45% of grids without one.
    assert solved >= float(report["grids with every digit read right"]) + 0.1
    assert float(report["grids solved by the loop alone"]) >= 0.1
    assert Image.open(tmp_path / "visual_sudoku.png").width > 500


def test_grids_that_were_trained_on_are_never_tested(tmp_path, capsys):
    grids = save(tmp_path / "grids", sudokus(3, 50, random.Random(0))[0])
    with pytest.raises(SystemExit, match="2"):
        main(["--grids", grids, "--test-grids", grids, "--out", str(tmp_path)])
    assert "no unseen grid" in capsys.readouterr().err


def test_a_training_grid_without_a_solution_is_named(tmp_path, capsys):
    puzzles = sudokus(3, 50, random.Random(0))[0]
    puzzles[1, 0, :2] = 0
    grids = save(tmp_path / "grids", puzzles)
    with pytest.raises(SystemExit, match="2"):
        main(["--grids", grids, "--train-size", "2", "--out", str(tmp_path)])
    assert "puzzle 2 has no solution" in capsys.readouterr().err
