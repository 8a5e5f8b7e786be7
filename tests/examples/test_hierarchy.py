import math

import pytest
import torch

from examples.hierarchy.__main__ import main
from examples.hierarchy.arff import read_arff
from examples.hierarchy.data import Samples, generate
from examples.hierarchy.model import rules_of

ARFF = """% Animals.
@RELATION zoo
@ATTRIBUTE 'body mass' numeric
@ATTRIBUTE coat {fur, 'dry scales'}
@ATTRIBUTE class hierarchical mammal,mammal/cat,mammal/dog,reptile
@DATA
4.5,fur,mammal/cat
?,'dry scales',reptile@mammal/dog
"""


def read(tmp_path, text):
    path = tmp_path / "zoo.arff"
    path.write_bytes(text.encode())
    return read_arff([path])[0]


@pytest.mark.parametrize(
    "text",
    [
        ARFF,
        "\ufeff" + ARFF.replace("\n", "\r\n\r\n"),
        ARFF.lower().replace(",", " , "),
        ARFF.replace("4.5,fur,mammal/cat", "{0 4.5, 2 mammal/cat}"),
    ],
)
def test_arff_gives_features_and_labels_with_their_ancestors(tmp_path, text):
    samples = read(tmp_path, text)
    expected = torch.tensor([[4.5, 1, 0], [math.nan, 0, 1]])
    torch.testing.assert_close(samples.features, expected, equal_nan=True)
    assert samples.labels.int().tolist() == [[1, 1, 0, 0], [1, 0, 1, 1]]
    assert samples.edges == [(1, 0), (2, 0)]


def test_a_label_may_have_two_parents(tmp_path):
    header = "@attribute x real\n@attribute class hierarchical root/a,root/b,a/c,b/c\n"
    samples = read(tmp_path, header + "@data\n1,c\n2,b\n")
    assert samples.labels.int().tolist() == [[1, 1, 1], [0, 1, 0]]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("4.5,", "4,5,", "line 7: expected 3 values"),
        ("4.5", "heavy", "line 7: body mass must be a finite number"),
        ("fur,mammal/cat", "wool,mammal/cat", "'wool' is no declared value of coat"),
        ("reptile@", "bird@", "line 8: 'bird' is no label"),
        ("numeric", "string", "line 3: body mass must be numeric"),
        ("@DATA", "", "@DATA"),
    ],
)
def test_a_bad_file_is_refused_with_its_line(tmp_path, old, new, cause):
    with pytest.raises(ValueError, match=cause):
        read(tmp_path, ARFF.replace(old, new))


def test_files_with_other_attributes_are_not_mixed(tmp_path):
    (tmp_path / "a").write_text(ARFF)
    (tmp_path / "b").write_text(ARFF.replace("mammal/cat,mammal/dog", "mammal/dog,mammal/cat"))
    with pytest.raises(ValueError, match="attributes differ"):
        read_arff([tmp_path / "a", tmp_path / "b"])


def test_the_rules_of_single_paths_allow_just_those_paths():
    samples = generate(200, branches=2, depth=2)
    every = torch.cartesian_prod(*[torch.tensor([False, True])] * 6)
    allowed = every[rules_of(samples).holds(label=every)]
    assert torch.equal(allowed, samples.labels.unique(dim=0))


def test_no_rule_is_kept_that_a_training_sample_breaks():
    samples = generate(200, branches=2, depth=2)
    odd = torch.tensor([[1, 1, 1, 1, 0, 0], [0, 0, 0, 0, 0, 0]], dtype=torch.bool)
    labels = torch.cat([samples.labels, odd])
    assert rules_of(Samples(labels.float(), labels, samples.edges)).holds(label=labels).all()


def test_reasoning_breaks_no_rule_and_beats_the_plain_network(capsys):
    main(["--steps", "90"])
    *table, headline = capsys.readouterr().out.splitlines()[1:]
    rows = {name: list(map(float, cells)) for name, *cells in map(str.split, table)}
    assert rows["plain"][2] > 0
    for name in ("solve", "reasoner"):
        assert rows[name][2] == 0
        assert rows[name][0] > rows["plain"][0] + 0.1
        assert rows[name][1] > rows["plain"][1]
    assert headline == f"exact match: {rows['reasoner'][0]:.4f}"
