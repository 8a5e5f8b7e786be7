import itertools

import pytest
import torch

import iltn
from examples.knowledge_graph import closure
from examples.knowledge_graph.__main__ import GEOGRAPHY, learn_rules, main, violations
from examples.knowledge_graph.graphs import (
    Graph,
    generate,
    read_countries,
    read_splits,
    read_triples,
)


def write(folder, **files):
    for name, text in files.items():
        (folder / ".".join(name.rsplit("_", 1))).write_bytes(text.encode())
    return folder


@pytest.mark.parametrize(
    "text",
    [
        "near(são_tomé,new york).\nnear(a,b).\n",
        "\ufeff% A comment.\r\n\r\n near( são_tomé , new york )\r\nnear(a, b) .",
        "são_tomé\tnear\tnew york\na\tnear\tb\t\n",
        'Head\tRelation\tTail\n"sa\u0303o_tomé"\t"near"\t"new york"\na\tnear\tb',
    ],
)
def test_triples_read_alike_however_they_are_saved(tmp_path, text):
    triples = read_triples(write(tmp_path, facts_nl=text) / "facts.nl")
    assert triples == {("near", "são_tomé", "new york"), ("near", "a", "b")}


def test_a_line_that_is_no_triple_is_refused(tmp_path):
    with pytest.raises(ValueError, match="line 2: expected relation"):
        read_triples(write(tmp_path, facts_nl="r(a,b).\nr(a,b,c).") / "facts.nl")


def test_known_triples_are_not_asked_about(tmp_path):
    graph = read_splits(write(tmp_path, train_nl="r(a,a)", valid_nl="r(a,b)", test_nl="r(b,a)"))
    assert graph.facts.flatten().tolist() == [True, False, False, False]
    assert graph.test.asked.flatten().tolist() == [False, False, True, True]
    assert graph.test.true.flatten().tolist() == [False, False, True, False]


def test_countries_asks_for_regions_and_keeps_the_answers_out_of_the_facts(tmp_path):
    whole = "locatedIn(a,east).\nlocatedIn(b,west).\nneighborOf(a,b)."
    files = {"countries_S1_nl": "neighborOf(a,b).", "regions_txt": "east\nwest"}
    write(tmp_path, countries_nl=whole, dev_txt="a", test_txt="b", **files)
    graph = read_countries(tmp_path, "S1")
    assert graph.facts.nonzero().tolist() == [[1, 0, 1]]
    assert graph.test.asked.nonzero().tolist() == [[0, 1, 2], [0, 1, 3]]
    assert graph.test.true.nonzero().tolist() == [[0, 1, 3]]


def test_the_generated_facts_do_not_hold_the_answers():
    graph = generate()
    assert not (graph.facts & (graph.test.asked | graph.validation.asked)).any()


@pytest.mark.parametrize("density", [0, 0.03, 0.1])
def test_the_reasoner_derives_what_a_graph_search_reaches(density):
    edges = torch.rand(25, 25) < density
    expected = edges.clone()
    for middle in range(25):
        expected |= expected[:, middle, None] & expected[middle]
    assert torch.equal(closure.by_reasoner(edges), expected)
    assert torch.equal(closure.by_forward_chaining(edges), expected)


def test_violations_are_the_squared_errors_of_all_ground_rules():
    inside, beside = torch.rand(2, 4, 4)
    expected = sum(
        (first[x, y] * inside[y, z] * (1 - inside[x, z])) ** 2
        for first in (inside, beside)
        for x, y, z in itertools.product(range(4), repeat=3)
    )
    found = violations(iltn.parse(GEOGRAPHY), {"locatedIn": inside, "neighborOf": beside})
    torch.testing.assert_close(found, expected)


def test_mined_rules_are_those_that_made_the_facts():
    above = torch.ones(30, 30, dtype=torch.bool).triu(1)
    questions = generate().test
    rules = learn_rules(Graph(["above", "below"], torch.stack([above, above.T]), *[questions] * 2))
    assert {str(rule).split(": ")[1] for rule in rules.rules.values()} >= {
        "above(x, y) -> ~below(x, y)",
        "above(y, x) -> below(x, y)",
        "below(y, x) -> above(x, y)",
        "above(x, y) & above(y, z) -> above(x, z)",
        "below(x, y) & below(y, z) -> below(x, z)",
    }
    assert rules.holds(above=above, below=above.T)


def test_rules_about_unknown_relations_are_refused(tmp_path, capsys):
    write(tmp_path, rules_txt="forall x, y: borders(x, y) -> neighborOf(y, x)")
    with pytest.raises(SystemExit):
        main(["--rules", str(tmp_path / "rules.txt")])
    assert "no relation borders" in capsys.readouterr().err


def test_embeddings_do_better_with_rules(capsys):
    main(["--steps", "90"])
    figures = dict(line.split(": ") for line in capsys.readouterr().out.splitlines())
    assert figures["differences from forward chaining"] == "0"
    assert list(figures)[-1] == "AUC-PR with rules"
    assert float(figures["AUC-PR with rules"]) > float(figures["AUC-PR without rules"]) + 0.1
