import json

import networkx as nx
import pytest
import torch

from examples.paths.__main__ import main
from examples.paths.data import EDGES, generate, read_problems
from examples.paths.model import Rules

LINES = ["3-7,0-2,0-1", "0,0-1,12-3-15", ",5-4,3"]


def write(folder, lines=LINES, test=(2,)):
    (folder / "grid.data").write_text("\n".join(lines) + "\n\n", "utf-8-sig", newline="\r\n")
    (folder / "split.json").write_text(json.dumps({"train": [0], "valid": [1], "test": test}))
    return folder


@pytest.mark.parametrize("forbid_removed", [False, True])
def test_the_rules_allow_just_the_simple_paths(forbid_removed):
    problems, rules = generate(20)[0], Rules(forbid_removed)
    dist = rules.exact(torch.zeros(len(problems), len(EDGES)), rules.given(problems))
    expected = []
    for removed, ends in zip(problems.removed, problems.ends, strict=True):
        edges = [e for e, gone in zip(EDGES, removed & forbid_removed, strict=True) if not gone]
        expected.append(
            len([*nx.all_simple_paths(nx.Graph(edges), *ends.nonzero()[:, 0].tolist())])
        )
    assert dist.entropy().exp().round().tolist() == expected
    assert dist.log_prob(problems.path).isfinite().all()


def test_exact_inference_beats_the_plain_network(capsys):
    main(["--steps", "30"])
    plain, published, complete = (
        float(line.rpartition(": ")[2]) for line in capsys.readouterr().out.splitlines()
    )
    assert plain + 0.2 < published < complete


def test_every_use_of_the_rules_is_compared_on_files(tmp_path, capsys):
    main([str(write(tmp_path)), "--steps", "2", "--seeds", "0", "--compare"])
    out, error = capsys.readouterr()
    assert len(out.splitlines()) == 6
    assert "100.0% valid" in next(line for line in error.splitlines() if "solve" in line)


def test_files_are_read_into_their_splits(tmp_path):
    _, validation, test = read_problems(write(tmp_path))
    assert validation.path.nonzero()[:, 1].tolist() == [3, 12, 15]
    assert test.ends.nonzero()[:, 1].tolist() == [4, 5]
    assert not test.removed.any()


@pytest.mark.parametrize(
    ("line", "message"),
    [("3,0-2", "expected removed"), ("24,0-1,0", "0 to 23"), ("0,0-1,0", "without a removed")],
)
def test_a_bad_line_is_named(line, message, tmp_path):
    with pytest.raises(ValueError, match=f"line 4: .*{message}"):
        read_problems(write(tmp_path, [*LINES, line]))


@pytest.mark.parametrize("test", [[3], [-1], []])
def test_a_bad_split_is_named(test, tmp_path):
    with pytest.raises(ValueError, match=r"split\.json must be"):
        read_problems(write(tmp_path, test=test))
