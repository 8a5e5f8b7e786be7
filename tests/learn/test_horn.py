import itertools
import random

import pytest
import torch

import iltn
from iltn.learn import horn_rules

EVERYTHING = {"min_support": 1, "min_confidence": 0, "per_relation": 10**6, "beyond_chance": False}


def family():
    """A full binary tree of 15 people."""
    parent = [(n // 2, n) for n in range(2, 16)]
    relations = {
        "parent": parent,
        "child": [(b, a) for a, b in parent],
        "grandparent": [(n // 4, n) for n in range(4, 16)],
        "great_grandparent": [(1, n) for n in range(8, 16)],
        "sibling": [(n, n ^ 1) for n in range(2, 16)],
    }
    return [(f"p{a}", name, f"p{b}") for name, pairs in relations.items() for a, b in pairs]


def random_facts(seed, entities="abcdxy", count=22):
    rng = random.Random(seed)
    return {(rng.choice(entities), rng.choice("rs"), rng.choice(entities)) for _ in range(count)}


def conclusions(rule, facts, entities):
    """What a rule's own text concludes, and in how many ways, by trying every binding."""
    found = {}
    for values in itertools.product(entities, repeat=len(rule.variables)):
        binding = dict(zip(rule.variables, values, strict=True))

        def triple(atom, binding=binding):
            head, tail = (binding.get(term.name, term.name) for term in atom.arguments)
            return head, atom.predicate, tail

        guards = getattr(rule.guard, "operands", [] if rule.guard is None else [rule.guard])
        body = getattr(rule.body.premise, "operands", [rule.body.premise])
        different = all(binding[g.left.name] != binding[g.right.name] for g in guards)
        if different and all(triple(atom) in facts for atom in body):
            conclusion = triple(rule.body.conclusion)
            found[conclusion] = found.get(conclusion, 0) + 1
    return found


def test_a_family_of_fifteen_gives_the_rules_that_made_it():
    rules = horn_rules(family())
    sure = {str(rule) for name, rule in rules.rules.items() if rules.confidence[name] == 1}
    assert sure >= {
        "forall x, y: child(y, x) -> parent(x, y)",
        "forall x, y: sibling(y, x) -> sibling(x, y)",
        "forall x, y, z: parent(x, y) & parent(y, z) -> grandparent(x, z)",
        "forall x, y, z where x != z: parent(y, x) & parent(y, z) -> sibling(x, z)",
        "forall x, y, z, u: parent(x, y) & parent(y, z) & parent(z, u) -> great_grandparent(x, u)",
    }
    again = iltn.parse(str(rules))
    assert str(again) == str(rules)
    assert again.costs == rules.costs
    assert set(again.costs) == set(again.rules)


@pytest.mark.parametrize("seed", range(2))
def test_support_and_cases_are_those_of_the_printed_rule(seed):
    facts = random_facts(seed)
    rules = horn_rules(facts, **EVERYTHING)
    assert {len(rule.variables) for rule in rules.rules.values()} == {1, 2, 3, 4}
    for name, rule in iltn.parse(str(rules)).rules.items():
        drawn = conclusions(rule, facts, rules.entities).keys()
        assert rules.support[name] == len(drawn & facts)
        assert rules.confidence[name] == len(drawn & facts) / len(drawn)


def test_no_chain_with_support_is_missed():
    facts = random_facts(2)
    edges = [(h, (r, 0), t) for h, r, t in facts] + [(t, (r, 1), h) for h, r, t in facts]
    expected = {
        (first, second, relation)
        for (x, first, y), (via, second, z) in itertools.product(edges, repeat=2)
        for relation in "rs"
        if y == via and len({x, y, z}) == 3 and (x, relation, z) in facts
    }
    rules = horn_rules(facts, length=2, constants=False, **EVERYTHING)
    assert sum(len(rule.variables) == 3 for rule in rules.rules.values()) == len(expected)


@pytest.mark.parametrize("inverse", [False, True])
@pytest.mark.parametrize("hide", [False, True])
def test_matches_are_the_instances_of_the_printed_rules(inverse, hide):
    facts = random_facts(3, "abcde", 16)
    rules = horn_rules(facts, **EVERYTHING)
    asked = sorted(fact for fact in facts if fact[1] == "r")
    ends = torch.tensor([[rules.entities.index(e) for e in fact[::2]] for fact in asked])
    start, answer = ends.flip(1).T if inverse else ends.T
    found = rules.matches(start, "r", inverse=inverse, hidden=answer if hide else None)

    expected = {}
    for (query, fact), (number, name) in itertools.product(
        enumerate(asked), enumerate(rules.rules)
    ):
        visible = facts - {fact} if hide else facts
        drawn = conclusions(rules.rules[name], visible, rules.entities)
        support = rules.support[name] - (hide and fact in drawn)
        for triple, paths in drawn.items():
            given, other = triple[::-2] if inverse else triple[::2]
            if triple[1] == "r" and given == rules.entities[start[query]] and support:
                cases = rules.support[name] / rules.confidence[name]
                key = query, rules.entities.index(other), number
                expected[key] = paths, pytest.approx(support / (cases + 3))
    rows = zip(*(column.tolist() for column in found), strict=True)
    assert {row[:3]: row[3:] for row in rows} == expected


def test_a_missing_fact_is_predicted_from_facts_that_are_known():
    missing = ("p2", "grandparent", "p9")
    facts = set(family()) - {missing}
    rules = horn_rules(facts)
    for query in (("p2", "grandparent", None), (None, "grandparent", "p9"), missing):
        best = rules.predict(*query)[0]
        assert best.triple == missing
        for reason in best.reasons:
            assert set(reason.facts) <= facts
            people = {person for fact in reason.facts for person in fact[::2]} | {"p2", "p9"}
            assert missing in conclusions(reason.rule, set(reason.facts), people)
    assert "parent(p2, p4), parent(p4, p9)" in str(best)


def test_rules_with_constants_take_any_name():
    facts = [(f"person {n}", "born in", ["New York", "x", "speaks"][n % 3]) for n in range(90)]
    facts += [(f"person {n}", "speaks", f"language {n % 3}") for n in range(80)]
    text = str(horn_rules(facts))
    assert 'forall x_: "born in"(x_, "New York") -> speaks(x_, "language 0")' in text
    assert str(iltn.parse(text)) == text


def test_random_facts_give_no_rules():
    assert not horn_rules(random_facts(0, range(100), 500)).rules


def test_a_sample_of_the_paths_estimates_the_confidence():
    facts = [(n, "next", n + 1) for n in range(3000)]
    facts += [(n, "skip", n + 2) for n in range(2999) if n % 4]
    rules = horn_rules(facts, length=2, paths=8000)
    assert rules.support["skip_1"] < 1000
    assert rules.confidence["skip_1"] == pytest.approx(0.75, abs=0.06)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: horn_rules([]), "at least 2 different facts"),
        (lambda: horn_rules([("a", "r", "b"), ("a", "b")]), "triple 1 must be three names"),
        (lambda: horn_rules(["arb", "bra"]), "triple 0 must be three names"),
        (lambda: horn_rules(family(), length=9), "from 1 to 5"),
        (lambda: horn_rules(family()).predict("p1", "parnet", None), "did you mean 'parent'"),
        (lambda: horn_rules(family()).matches(torch.tensor([15]), "parent"), "from 0 to 14"),
    ],
)
def test_bad_input_is_refused_with_the_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()
