import itertools
import random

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
