import random

import pytest
import torch

from examples.learned_loop import tasks
from examples.learned_loop.__main__ import main


def table(capsys):
    """The last row, without its time."""
    return capsys.readouterr().out.splitlines()[-2].split()[:-1]


def test_saved_weights_give_the_figures_of_the_run_that_trained_them(tmp_path, capsys):
    weights = str(tmp_path / "step.pt")
    test = ["--test-size", "6", "--steps", "24"]
    main([*test, "--train-size", "16", "--updates", "10", "--save", weights])
    trained = table(capsys)
    assert torch.load(weights)["refine.push.weight"].any()
    main([*test, "--load", weights, "--seed", "0"])
    assert table(capsys) == trained
    main([*test, "--load", weights, "--halting", "never"])
    assert table(capsys)[-1] == "24.0"


@pytest.mark.parametrize("kind", tasks.KINDS)
def test_generated_answers_count_as_solved_and_others_do_not(kind):
    task, answers = tasks.generate(kind, 2, random.Random(0))
    is_boolean = answers.dtype == torch.bool
    beliefs = 2.0 * answers - 1 if is_boolean else torch.eye(answers.shape[-1])[answers]
    assert task.solved_by(beliefs).all()
    assert not task.solved_by(-beliefs if is_boolean else beliefs.roll(1, -1)).any()


def test_a_missing_file_is_named(tmp_path, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["--test", str(tmp_path / "grids.csv")])
    assert "grids.csv" in capsys.readouterr().err
