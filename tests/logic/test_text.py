import contextlib
import random
import re

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from iltn.logic import (
    Constant,
    Constraint,
    Counts,
    Domain,
    Function,
    KnowledgeBase,
    LearnedCost,
    ParseError,
    Predicate,
    Signature,
    Variable,
    at_least,
    at_most,
    between,
    exactly,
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
few [soft=age(x) / 2]: forall x in Person: a | (between 1 and age(x) y in Person: r(x, y))
low [learned soft=-1, weight=2]: at most 2 x in Person where a: age(x) <=[scale=0.5] 3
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


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        ("∀x (Owl(x) → Bird(x))", "forall x: Owl(x) -> Bird(x)"),
        ("∀x∀y(R(x,y) ⟷ ¬R(y,x)).", "forall x: forall y: R(x, y) <-> ~R(y, x)"),
        ("∀x (A(x)) → ∃x B(x) ∧ c", "(forall x: A(x)) -> (exists x: B(x)) & c"),
        ("¬∃x (A(x)) ∨ c", "~(exists x: A(x)) | c"),
        ("(∀x)[A(x) ⊃ [B(x) ≡ c]]", "forall x: A(x) -> (B(x) <-> c)"),
        ("∃!x A(x) ∧ ∄x B(x)", "(exactly 1 x: A(x)) & ~(exists x: B(x))"),
        ("a ⊕ b ∧ c → d xor e", "~(a <-> b & c) -> ~(d <-> e)"),
        ("Won(l’Oreal, 2008Olympics)", 'Won("l’Oreal", "2008Olympics")'),
        ("at least 2 x (A(x)) | c", "(at least 2 x: A(x)) | c"),
    ],
)
def test_textbook_notation(text, meaning):
    assert parse(text).rules == parse(meaning).rules


@pytest.mark.parametrize(
    ("text", "column", "message"),
    [
        ("at most 4: a(d)", 10, "a bound and then a variable"),
        ("atmost 4 d: a(d)", 8, "did you mean 'at most'"),
        ("between 1 to 3 d: a(d)", 11, "expected 'and'"),
        ("∀x (A(x) → B(x)", 16, "expected ')'"),
        ("forall x: a(2x)", 14, "expected ',' or ')'"),
        ("a ^ b", 3, "write & or xor"),
        ("r [sof=2]: a", 4, "'weight=' or 'soft='"),
        ("r [soft=inf]: a", 9, "a cost is finite"),
        ("r [learned soft=w]: a", 17, "starts from a number"),
        ("a <=[0.5] b", 6, "expected 'scale='"),
    ],
)
def test_a_mistake_in_a_bound_a_cost_or_a_scale_is_pointed_at(text, column, message):
    with pytest.raises(ParseError, match=re.escape(message)) as caught:
        parse(text)
    assert caught.value.column == column


@pytest.mark.parametrize(
    "text",
    [
        "xor: xor | at & most -> exactly(between)",
        "soft [weight=2]: forall at, least: between(at, least) & exactly(at)",
        "exactly: exactly - 1 < between & scale(xor)",
        "one: a\nxor: b",
    ],
)
def test_words_that_became_keywords_after_the_first_release_are_still_names(text):
    assert str(parse(text)) == text
    quoted = re.sub("xor|at|most|least|exactly|between|soft|scale", r'"\g<0>"', text)
    assert parse(text).rules == parse(quoted).rules


def test_counts_and_costs_print_back_whatever_their_names():
    rng, words = random.Random(0), ["at", "most", "least", "exactly", "between", "xor", "of", "inf"]
    for _ in range(400):
        x, y, z, bound, predicate, function = rng.sample(words, 6)
        x, y, z, f = Variable(x), Variable(y), Variable(z), Function(function)
        terms = [0, 2, -1, 1.5, Constant(bound), f(x), x + 1, (x + 1) * 2, -f(x), x]
        low, high = rng.choices(terms, k=2)
        body = rng.choice([Predicate(predicate)(y, z), (f(y) <= z).graded(0.5)])
        count = between(
            *rng.choice([(low, high), (low, None), (0, high), (low, low)]),
            rng.choice([[y, z], paired(y, z)]),
            body,
            where=rng.choice([None, y != x]),
        )
        rule = forall(x, rng.choice([count, ~count, count ^ (x < 1), (x < 1) & count]))
        kb = KnowledgeBase({"r": rule}, costs={"r": rng.choice(terms)})
        again = parse(str(kb))
        assert again.rules == kb.rules
        assert str(again) == str(kb)


def test_python_has_counts_costs_and_scales_too():
    n, d = Variable("n"), Variable("d")
    works, need = Predicate("works")(n, d), Function("need")(d)
    rules = {
        "rest": forall(n, at_most(4, d, works) ^ exactly(0, d, works)),
        "cover": forall(d, at_least(need, n, works, where=n != d)),
        "cheap": forall(d, (need <= 3).graded(0.5)),
    }
    text = """
        rest [learned soft=2]: forall n: (at most 4 d: works(n, d)) xor (exactly 0 d: works(n, d))
        cover [soft=need(d)]: forall d: at least need(d) n where n != d: works(n, d)
        cheap: forall d: need(d) <=[scale=0.5] 3
    """
    kb = KnowledgeBase(rules, costs={"rest": LearnedCost(2), "cover": need})
    assert str(kb) == str(parse(text))
