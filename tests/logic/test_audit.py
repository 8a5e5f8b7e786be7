import csv
import itertools
import random

import pandas as pd
import pytest
import torch

from iltn.logic import Facts, parse

PEOPLE = parse("""
    domain Person = {ann, bob, "<cy>"}
    predicate friends(Person, Person)
    contagious: forall x, y: friends(x, y) & smokes(x) -> smokes(y)
    modest: forall x: friends(x, x) -> ~smokes(x)
    someone: exists x: smokes(x)
""")
FRIENDS = Facts([("ann", "bob"), ("ann", "<cy>")])


def test_the_report_counts_violations_and_names_the_worst_first():
    report = PEOPLE.check(friends=FRIENDS, smokes=torch.tensor([1.0, 0.25, 0.0]))
    assert report.ok is False
    assert not report
    assert report["contagious"].violations == 2
    assert [(example.variables, example.truth) for example in report["contagious"].worst] == [
        ({"x": "ann", "y": "<cy>"}, 0),
        ({"x": "ann", "y": "bob"}, 0.25),
    ]
    assert [rule.verdict for rule in report.rules.values()] == ["FAILS", "vacuous", "holds"]
    assert "x=ann, y=<cy> (0.00)" in str(report)
    assert "its premise never holds" in str(report)
    assert "y=&lt;cy&gt;" in report._repr_html_()


def test_a_batch_is_audited_sample_by_sample():
    smokes = torch.tensor([[1.0, 1, 1], [1, 0, 1], [0, 0, 1]])
    report = PEOPLE.check(friends=FRIENDS, smokes=smokes)
    assert report.ok.tolist() == [True, False, True]
    assert report["contagious"].vacuous.tolist() == [False, False, True]
    assert [str(example) for example in report["contagious"].worst] == ["sample 1: x=ann, y=bob"]


@pytest.mark.parametrize("semantics", ["product", "lukasiewicz", "log", "boolean"])
def test_a_table_too_large_to_hold_is_audited_in_slices(semantics):
    r = torch.ones(120, 120).triu()
    r[3, 100] = 0.1
    kb = parse("forall x, y, z: r(x, y) & r(y, z) -> r(x, z)", semantics=semantics)
    found = kb.check(r=r)["rule1"]
    assert found.violations == 96
    assert [example.where for example in found.worst[:2]] == ["x=3, y=4, z=100", "x=3, y=5, z=100"]


def test_a_plug_in_names_its_broken_groups():
    kb = parse("predicate v(3)\nrows: exactly 1 of {v(0), v(1)}, {v(1), v(2)}")
    found = kb.check(v=torch.tensor([True, False, False]))["rows"]
    assert (found.violations, [example.where for example in found.worst]) == (1, ["{v(1), v(2)}"])


def test_rules_that_contradict_each_other_are_named():
    kb = parse("""
        birds: forall x: bird(x) -> flies(x)
        penguins: forall x: penguin(x) -> bird(x)
        grounded: forall x: penguin(x) -> ~flies(x)
        asymmetric: forall x, y: eats(x, y) -> ~eats(y, x)
    """)
    half = torch.full((2,), 0.1)
    report = kb.check(bird=half, flies=half, penguin=half, eats=torch.zeros(2, 2))
    assert {name: rule.contradicts for name, rule in report.rules.items()} == {
        "birds": [],
        "penguins": ["birds", "grounded"],
        "grounded": ["birds", "penguins"],
        "asymmetric": [],
    }
    assert "contradicts birds, penguins" in str(report)


def test_a_reported_contradiction_is_one_under_every_assignment():
    rng, reported = random.Random(0), 0
    worlds = torch.tensor(list(itertools.product([False, True], repeat=6)))
    every = {"a": worlds[:, :2], "r": worlds[:, 2:].reshape(-1, 2, 2)}
    for _ in range(40):
        literals = [
            rng.choice(["", "~"]) + rng.choice(["a(x)", "a(y)", "r(x, y)", "r(y, x)"])
            for _ in range(8)
        ]
        bodies = [
            f"{p} {rng.choice(['|', '&', '<->'])} {q}"
            for p, q in zip(literals[::2], literals[1::2], strict=True)
        ]
        texts = {
            f"n{i}": f"{rng.choice(['forall'] * 3 + ['exists'])} x, y in D: {b}"
            for i, b in enumerate(bodies)
        }
        head = "domain D = 2; predicate a(D); predicate r(D, D)\n"
        kb = parse(head + "\n".join(f"{name}: {text}" for name, text in texts.items()))
        for name, rule in kb.check(**every).rules.items():
            if rule.contradicts:
                reported += 1
                core = parse(head + "\n".join(texts[other] for other in {name, *rule.contradicts}))
                assert not core.holds(**every).any()
    assert reported > 10


def test_a_long_report_shows_its_findings_first():
    kb = parse("\n".join(f"a({i})" for i in range(200)))
    lines = str(kb.check(a=torch.arange(200) < 199)).splitlines()
    assert lines[1].split()[:2] == ["rule200", "FAILS"]
    assert lines[-1] == "and 150 more"


def test_rules_of_one_form_get_the_findings_that_they_get_alone():
    generator = torch.Generator().manual_seed(0)
    truths = {name: torch.rand(2, 4, 3, generator=generator) for name in "ab"} | {
        "c": torch.zeros(2, 4, 3)
    }
    texts = [
        f"forall x: {p}(x, {i}) -> {q}(x, 0)" for p, q in ["ab", "ba", "ca", "ac"] for i in range(3)
    ]

    def findings(text):
        kb = parse(text)
        report = kb.check(**{name: truths[name] for name in kb.open_predicates})
        return [(r.violations.tolist(), r.vacuous.tolist(), r.worst) for r in report.rules.values()]

    assert findings("\n".join(texts)) == [findings(text)[0] for text in texts]


BIRDS = parse("""
    domain Bird = {"=cmd()", "<b>", "Zoë, jr"}
    predicate flies(Bird)
    "@small": forall cost in Bird: small(cost)
    usually [soft=rarity(x)]: forall x: flies(x)
    never [soft=1]: forall x: ~flies(x)
""")
FLOCKS = {
    "flies": torch.tensor([[0.25, 1, 0], [1, 1, 1]]),
    "small": torch.tensor([[1, 1, 1], [1, 0.125, 1]]),
    "rarity": torch.tensor([2.0, 3, -0.5]),
}


def test_soft_rules_are_reported_apart_from_hard_ones():
    report = BIRDS.check(**FLOCKS)
    assert report.ok.tolist() == BIRDS.holds(**FLOCKS).tolist() == [True, False]
    assert report.cost.tolist() == [2.5, 3]
    assert report["@small"].cost is None
    assert not report["usually"].contradicts
    hard, soft = str(report).split("\n\n")
    assert "FAILS in 1 of 2" in hard
    assert "usually" not in hard
    assert "sample 0: x==cmd() (costs 2)" in soft
    assert "<b>" not in report._repr_html_()


def test_rows_go_straight_into_pandas():
    table = pd.DataFrame(BIRDS.check(**FLOCKS).rows())
    assert list(table) == ["rule", "sample", "where", "truth", "cost", "cost_", "x"]
    assert table.groupby("sample")["cost"].sum().tolist() == [2.5, 3]
    assert table.iloc[0][["rule", "sample", "cost_", "truth"]].tolist() == [
        "@small",
        1,
        "<b>",
        0.125,
    ]
    assert table[table.rule == "usually"].x.tolist() == ["=cmd()", "Zoë, jr"]


def test_no_name_in_a_csv_file_is_a_formula(tmp_path):
    BIRDS.check(**FLOCKS).to_csv(tmp_path / "found.csv", "@small", "usually")
    with (tmp_path / "found.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = [(row["rule"], row["x"], row["cost"]) for row in csv.DictReader(file)]
    assert rows == [
        ("'@small", "", ""),
        ("usually", "'=cmd()", "2.0"),
        ("usually", "Zoë, jr", "-0.5"),
    ]
    assert pd.read_csv(tmp_path / "found.csv").rule.tolist() == [row[0] for row in rows]


def test_the_first_of_a_hundred_million_rows_come_without_the_others():
    report = parse("forall x, y, z: a(x, y) & a(y, z) -> b(x, z)").check(
        a=torch.ones(500, 500), b=torch.zeros(500, 500)
    )
    assert report["rule1"].violations == 500**3
    assert [row["z"] for row in itertools.islice(report.rows(), 3)] == [0, 1, 2]


def test_rows_in_many_slices_are_all_there_in_order_and_outlive_a_change_of_the_data():
    r = (torch.rand(2, 60, 60) < 0.05).float()
    expected = (r[:, :, :, None] * r[:, None] * (1 - r[:, :, None])).nonzero().tolist()
    report = parse("forall x, y, z: r(x, y) & r(y, z) -> r(x, z)").check(r=r)
    r.zero_()
    assert [[row[key] for key in ("sample", *"xyz")] for row in report.rows()] == expected


def test_a_soft_plug_in_has_rows_and_a_cost_for_each_sample():
    kb = parse("predicate v(3)\n[soft=price]: exactly 1 of {v(0), v(1)}, {v(1), v(2)}")
    report = kb.check(v=torch.tensor([[1.0, 0, 0], [0, 0, 0]]), price=torch.tensor([2.0, 3.0]))
    assert report.cost.tolist() == [2, 6]
    assert [(row["sample"], row["where"], row["cost"]) for row in report.rows()] == [
        (0, "{v(1), v(2)}", 2),
        (1, "{v(0), v(1)}", 3),
        (1, "{v(1), v(2)}", 3),
    ]
