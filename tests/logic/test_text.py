import contextlib
import random

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from iltn.logic import (
    Constraint,
    Counts,
    Domain,
    Function,
    KnowledgeBase,
    ParseError,
    Predicate,
    Signature,
    Variable,
    exists,
    forall,
    paired,
    parse,
)

EVERYTHING = """\
using semantics=product, implication=residuated, p=3
domain Person = {ann, "New York", "in"}
domain Digit = 10
domain Image
predicate digit(Image, one of Digit)
predicate flag(3+, _)
predicate bit(Person, 2)
"the first" [weight=0.25]: forall[p=inf] x, y in Person, z where x != y: ~r(x, y) | r(y, z)
sums [learned weight=1]: forall (x in Image, n): exists[p=sharp] d in Digit: digit(x, d) & d = n
odd: forall u in _, x in Person: (a <-> b) <-> r(x, "New York") -> (age(u) - -1.5) * 2 >= 7 % 4
two: between 1 and 2 of {bit(0, 0), ~bit(2, 1)}"""


def test_every_construct_prints_as_it_was_written():
    assert str(parse(EVERYTHING)) == EVERYTHING


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        ("~a & b | c -> d <-> e", "((((~a) & b) | c) -> d) <-> e"),
        ("a -> b -> c", "a -> (b -> c)"),
        ("a & forall x: b(x) | c", "a & (forall x: (b(x) | c))"),
        ("not a and b or c implies d iff e", "~a & b | c -> d <-> e"),
        (
            "∀x ∈ D ∃y: ¬a(x) ∧ x ≠ y ∨ ⊥ → x ≤ y ↔ ⊤",
            "forall x in D: exists y: ~a(x) & x != y | false -> x <= y <-> true",
        ),
        ("forall x. not x + 1 * 2 == 3", "forall x: ~((x + (1 * 2)) = 3)"),
        ("forall x where 0 < x <= 3: a(x)", "forall x where 0 < x & x <= 3: a(x)"),
        (
            "\ufeff# why\r\n\r\nforall x:  # all\r\n\ta(x) &\r\n b(x)\r\n -> c;",
            "forall x: a(x) & b(x) -> c",
        ),
        ("a\n(b)", "a; b"),
        ("domain(1) & at & exactly(2) | predicate", "(domain(1) & at & exactly(2)) | predicate"),
    ],
)
def test_text_is_read_as_people_mean_it(text, meaning):
    assert parse(text).rules == parse(meaning).rules


def test_a_different_grouping_is_a_different_formula():
    assert parse("a -> b -> c").rules != parse("(a -> b) -> c").rules


def test_python_says_what_text_says():
    person = Domain("Person", ["ann", "bob"])
    x, y, z = Variable("x", person), Variable("y"), Variable("z")
    knows, age = Predicate("knows", person, None), Function("age")
    body = (knows(x, y) & ~knows(person["ann"], 1)) >> exists(z, (z == y) | knows(x, z), p=4)
    kb = KnowledgeBase({"r": forall(paired(x, y), body, where=2 * age(x) - 1 > 18)})
    text = """
        domain Person = {ann, bob}
        predicate knows(Person, _)
        r: forall (x in Person, y) where 2 * age(x) - 1 > 18:
            knows(x, y) & ~knows(ann, 1) -> exists[p=4] z: z = y | knows(x, z)
    """
    assert str(kb) == str(parse(text))


@pytest.mark.parametrize(
    ("text", "line", "column", "message"),
    [
        ("a\nb: forall x p(x)", 2, 13, "expected ':' after the variables, found 'p'"),
        ("a &", 1, 4, "found the end of the text"),
        ("a\r\nb $ c", 2, 3, "unexpected '$'"),
        ("foral x: p(x)", 1, 7, "did you mean 'forall'"),
        ("r: exist x: p(x)", 1, 10, "did you mean 'exists'"),
        ("a AND b", 1, 3, "did you mean 'and'"),
        ("forall x: x", 1, 11, "found the variable x"),
        ("p(a & b)", 1, 3, "expected a term"),
        ("r: a\nr: b", 2, 1, "an earlier rule is called 'r'"),
        ('p("a)', 1, 3, "never closed"),
        ("a\n  forall[p=0] x: p(x)", 2, 3, "p must be"),
        ("predicate v(2)\nexactly 1 of {v(2)}", 2, 1, "v(2) is no atom"),
        ("at most 1 of {v(0)}", 1, 1, "needs the shape declared"),
    ],
)
def test_a_syntax_error_points_at_its_place(text, line, column, message):
    with pytest.raises(ParseError) as caught:
        parse(text)
    assert (caught.value.line, caught.value.column) == (line, column)
    assert str(caught.value).startswith(f"line {line}, column {column}: ")
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("one: p(1)\ntwo: p(1, 2)", "rule 'two': p is used as a predicate of 2 argument"),
        ("(forall x: p(x)) & q(x)", "x is used outside the quantifier"),
        ("domain A = {a}\ndomain B = {a}", "a is a member of both A and B"),
        ("domain A = 2\ndomain A = 3", "contradicts"),
        ("using semantics=godl", "did you mean 'godel'"),
    ],
)
def test_statements_that_disagree_are_refused(text, message):
    with pytest.raises(ParseError, match=message):
        parse(text)


@settings(max_examples=200, derandomize=True, database=None, deadline=None)
@given(st.text())
def test_any_text_parses_or_gives_the_parsers_own_error(text):
    with contextlib.suppress(ParseError):
        assert isinstance(parse(text), KnowledgeBase)


def test_damaged_rules_give_the_parsers_own_error_or_print_back():
    rng, accepted = random.Random(0), 0
    words = EVERYTHING.replace("(", " ( ").replace(")", " ) ").replace(",", " , ").split(" ")
    spares = [*words, "1e999", "9" * 5000, "²", "_", '""', "inf", "\n", "-", "{", "}", "0"]
    for _ in range(1500):
        damaged = list(words)
        for _ in range(rng.randint(1, 2)):
            place = rng.randrange(len(damaged))
            damaged[place : place + rng.randint(0, 2)] = rng.choices(spares, k=rng.randint(0, 2))
        try:
            printed = str(parse(" ".join(damaged)))
        except ParseError:
            continue
        accepted += 1
        assert str(parse(printed)) == printed
    assert 50 < accepted < 1000


@pytest.mark.parametrize(("low", "high"), [(1, None), (0, 1), (1, 1), (1, 2), (0, None)])
@pytest.mark.parametrize("groups", [[[1, -2, 6], [3], []], [[]], []])
def test_counting_rules_read_back_with_the_same_value(groups, low, high):
    kb = KnowledgeBase({"rows": Counts(Signature("a b", (2, 3), one_of=True), groups, low, high)})
    again, truths = parse(str(kb)), {"a b": torch.rand(4, 2, 3)}
    assert again.rules["rows"].groups == groups
    assert again.open_predicates == kb.open_predicates
    assert torch.equal(again(**truths).value, kb(**truths).value)


def test_a_plug_in_that_text_cannot_say_is_not_dropped_in_silence():
    with pytest.raises(ParseError, match="plug-in's own code"):
        parse(str(KnowledgeBase({"mine": Constraint(Signature("v", (2,)))})))
