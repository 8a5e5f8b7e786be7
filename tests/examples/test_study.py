import json
import random
from dataclasses import replace

import pytest
import torch
from PIL import Image
from torch.nn.functional import one_hot

import iltn
from examples.digits import load_digits
from examples.puzzles.generate import sudokus
from examples.puzzles.handwriting import join_cells
from examples.study import models, table
from examples.study.__main__ import main
from examples.study.data import AXES, Axis
from examples.study.entity import SAME_SYMBOL, Matcher, first_beliefs
from examples.study.generated import generate_axis, grade
from examples.study.glyphs import straighten
from examples.study.published import read_axis
from examples.study.scoring import score
from examples.study.training import Setup, atomically, fit, rate_share, seed_torch
from examples.study.uniqueness import reread


@pytest.fixture(scope="module")
def axes():
    hands = load_digits()
    return {name: generate_axis(name, hands, (8, 1), "test") for name in AXES}


def publish(folder, puzzles):
    """Save puzzles as the authors do."""
    folder.mkdir(parents=True)
    names = {"+": "add", "-": "subtract", "*": "multiply", "/": "divide"}
    for index in range(len(puzzles)):
        clues = puzzles.clues[index]
        entry = {
            "grids": {
                "puzzle_grid": torch.where(clues < 0, -1, clues + puzzles.first_digit).tolist(),
                "solution_grid": (puzzles.solutions[index] + puzzles.first_digit).tolist(),
            },
            "cages": [
                {"operation": names[operation], "target": target, "cells": cells}
                for operation, target, cells in (puzzles.cages[index] if puzzles.cages else [])
            ],
        }
        (folder / f"{index}_metadata.json").write_text(json.dumps(entry))
        picture = (255 * join_cells(puzzles.cells[index])).round().byte()
        Image.fromarray(picture.numpy()).save(folder / f"{index}_puzzle.png")


@pytest.fixture(scope="module")
def published(axes, tmp_path_factory):
    root = tmp_path_factory.mktemp("published")
    for name in ("entity", "relational"):
        publish(root / name / "train", axes[name].train)
        publish(root / name / "test", axes[name].tests[name])
    publish(root / "rule/easy", axes["rule"].train)
    publish(root / "rule/moderate", axes["rule"].tests["rule_moderate"])
    publish(root / "rule/hard", axes["rule"].tests["rule"])
    return root


def test_published_files_read_back_as_they_were_saved(axes, published):
    for name in AXES:
        saved, read = axes[name].tests[name], read_axis(name, published).tests[name]
        assert read.clues.equal(saved.clues)
        assert read.solutions.equal(saved.solutions)
        assert read.cages == saved.cages
        if not saved.cages:
            torch.testing.assert_close(read.cells, saved.cells)


def test_a_damaged_description_is_named(tmp_path):
    (tmp_path / "entity/train").mkdir(parents=True)
    (tmp_path / "entity/train/7_metadata.json").write_text('{"grids": {}}')
    with pytest.raises(ValueError, match=r"7_metadata.*puzzle_grid"):
        read_axis("entity", tmp_path)


def test_an_axis_that_is_not_zero_shot_is_refused(axes):
    entity, relational = axes["entity"], axes["relational"]
    with pytest.raises(ValueError, match="trained on"):
        Axis("rule", entity.train, {"rule": entity.train[torch.tensor([3])]})
    with pytest.raises(ValueError, match="in both"):
        Axis("entity", entity.train, {"entity": entity.tests["entity_seen"]})
    with pytest.raises(ValueError, match="cages"):
        Axis("relational", relational.tests["relational"], {"relational": relational.train})


def test_grades_rise_from_nearly_full_grids_to_one_that_needs_search():
    nearly_full = sudokus(1, 75, random.Random(0))[0][0]
    # Arto Inkala's puzzle of 2012, which no simple strategy solves.
    line = "800000000003600000070090200050007000000045700000100030001000068008500010090000400"
    hardest = torch.tensor([int(digit) - 1 for digit in line]).reshape(9, 9)
    assert grade(torch.stack([nearly_full, hardest])).tolist() == [0, 3]


def test_an_answer_must_be_valid_and_keep_the_clues_under_one_naming(axes):
    puzzles = axes["entity"].train[torch.tensor([0, 0, 0, 0])]
    right = puzzles.solutions[0]
    broken = torch.where(puzzles.clues[0] >= 0, right, 0)
    answers = torch.stack([right, (right + 1) % 5, broken, axes["entity"].train.solutions[1]])
    assert score(answers, puzzles)["solved"] == [1, 0, 0, 0]
    assert score(answers, puzzles, any_naming=True)["solved"] == [1, 1, 0, 0]


def test_a_latin_square_that_breaks_a_cage_is_not_solved(axes):
    puzzles = axes["relational"].tests["relational"]
    unclued = replace(puzzles, clues=torch.full_like(puzzles.clues, -1))
    answers = torch.stack([puzzles.solutions[0], (puzzles.solutions[1] + 1) % 5])
    assert score(answers, unclued)["solved"] == [1, 0]


def test_knowing_only_which_clues_are_alike_solves_a_grid(axes):
    puzzles = axes["entity"].train[torch.arange(3)]
    symbols = one_hot(puzzles.clues.flatten(1) + 1).float()
    beliefs = first_beliefs(5 * symbols @ symbols.mT, puzzles.clues >= 0)
    reasoner = iltn.Reasoner(puzzles.rules() + iltn.parse(SAME_SYMBOL))
    solution = reasoner.solve(beliefs, {"shown": puzzles.clues >= 0})
    assert score(solution.assignment["value"], puzzles, any_naming=True)["solved"] == [1, 1, 1]


def test_a_misread_clue_that_breaks_no_rule_is_caught_by_uniqueness():
    (puzzle,), (solution,) = sudokus(1, 0, random.Random(0))
    reasoner, shown = iltn.Reasoner(iltn.kb.sudoku(9)), puzzle >= 0
    logits = 20.0 * one_hot(solution) * shown[..., None]
    row, column = shown.nonzero()[0]
    # The puzzle is minimal, so some other digit fits this cell too. Perception prefers any of them.
    logits[row, column] = -1.0 * one_hot(solution[row, column], 9)
    fooled = reasoner.solve(logits[None]).assignment
    assert not fooled[0].equal(solution)
    assert reread(reasoner, logits[None], fooled, shown[None])[0].equal(solution)


def test_straightening_brings_a_shifted_glyph_back():
    images = load_digits()[1].images[::100]
    images = images[(images[..., -2:] == 0).flatten(1).all(1)]
    torch.testing.assert_close(
        straighten(images.roll(2, -1)), straighten(images), atol=0.01, rtol=0
    )


@pytest.mark.parametrize("name", ["entity", "relational"])
def test_every_parameter_of_the_full_model_gets_a_gradient(axes, name):
    train = axes[name].train
    if name == "entity":
        model = Matcher(train, 4, invents=True, paper=False)
    else:
        model = models.Full(train.rules(), 5, 4, paper=True)
    model.loss(train, temperature=1.0).backward()
    # A bias that is added to every digit's logit alike cancels in the softmax. The step's inner
    # layers get a gradient only once its last one has left zero.
    weights = [
        (name, p)
        for name, p in model.named_parameters()
        if ("push" in name if name.startswith("stage") else p.numel() > 1)
    ]
    assert [name for name, p in weights if p.grad is None or not p.grad.any()] == []


def test_an_interrupted_run_resumes_to_the_same_weights(axes, tmp_path):
    train = axes["relational"].train

    def run(folder, patience=99):
        (tmp_path / folder).mkdir(exist_ok=True)
        seed_torch(0)
        model, calls = models.Full(train.rules(), 5, 4, paper=True), iter(range(patience))
        model.register_forward_pre_hook(lambda *_: next(calls) * 0 or None)
        fit(model, train, Setup(epochs=3), 0, tmp_path / folder / "model.pt")
        return model.state_dict()

    with pytest.raises(StopIteration):
        run("interrupted", patience=2)
    torch.testing.assert_close(run("interrupted", patience=1), run("whole"), atol=0, rtol=0)


def test_a_failed_write_leaves_the_old_file(tmp_path):
    def write_half():
        with atomically(tmp_path / "file") as partial:
            partial.write_text("half")
            raise KeyboardInterrupt

    (tmp_path / "file").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write_half()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_the_rate_warms_up_for_a_tenth_and_then_follows_a_cosine():
    shares = [rate_share(progress) for progress in (0, 0.05, 0.1, 0.55, 1)]
    assert shares == pytest.approx([0, 0.5, 1, 0.5, 0])


def test_the_study_writes_its_results_and_figures(published, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(models, "BUDGET", 30)  # Nothing is learned in one update.
    monkeypatch.setattr(models, "SINGLE_RUN_STEPS", 4)
    options = ["--data", str(published), "--out", str(tmp_path), "--picture-size", "84"]
    options += ["--stage-updates", "1", "--steps", "12"]
    main([*options, "--epochs", "1"])
    results = json.loads((tmp_path / "results.json").read_text())
    assert results["reasoning_only"]["entity"] == 1
    assert results["identity_refine"] == dict.fromkeys(AXES, 0)
    for model in ("full", "search", "grounding_only", "paper_preset", "gumbel_noise", "no_halting"):
        assert tuple(results[model]) == AXES
    assert len(list(tmp_path.glob("figure*.png"))) == 5
    table.main([str(tmp_path)])
    assert "| reasoning_only | 100.0 |" in capsys.readouterr().out

    with pytest.raises(SystemExit, match="2"):
        main([*options, "--epochs", "2"])
    assert "another epochs" in capsys.readouterr().err
