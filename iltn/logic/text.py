"""Whole rule files: reading them, and writing them so that they read back."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import torch

from .algebra.semantics import Semantics, as_semantics
from .constraints.constraint import Constraint, Signature
from .constraints.counts import Counts
from .networks import LearnedCost, LearnedWeight
from .options import Cost, Weight
from .syntax.expressions import ExpressionReader
from .syntax.formulas import Atom, Formula, Not, Predicate, as_exponent
from .syntax.names import numeral, quoted, suggestion
from .syntax.normal_form import leading_foralls
from .syntax.terms import Constant, Domain, Number, Term, Variable
from .syntax.tokens import ParseError, Tokens
from .vocabulary import Vocabulary


class ListedCounts(NamedTuple):
    """A counting rule as it was written, until its predicate's shape is known."""

    at_least: int
    at_most: int | None
    predicate: str
    groups: list[list[tuple[Atom, int]]]


class RuleOptions(NamedTuple):
    """What the square brackets after a rule's name say."""

    weight: Weight | None = None
    cost: Cost | None = None


class RuleFile:
    """The statements of a text: settings, declarations and rules."""

    def __init__(self, text: str) -> None:
        self.tokens = Tokens(text)
        self.reader = ExpressionReader(self.tokens)
        self.settings: dict[str, str] = {}
        self.p: float | None = None
        self.declarations: list[Domain | Predicate] = []
        self.weights: dict[str, Weight] = {}
        self.costs: dict[str, Cost] = {}
        self._rules: list[tuple[str | None, Formula | ListedCounts, RuleOptions]] = []
        self._offsets: list[int] = []
        self._names: set[str] = set()
        while self.tokens.next.kind != "end":
            offset = self.tokens.next.offset
            try:
                self._statement()
            except ParseError:
                raise
            except ValueError as error:
                self.tokens.fail_at(offset, str(error))

    @property
    def semantics(self) -> Semantics | None:
        """The semantics that a ``using`` line states."""
        if not self.settings:
            return None
        residuated = self.settings.get("implication") == "residuated"
        return as_semantics(self.settings.get("semantics", "product"), residuated=residuated)

    def rules(self) -> dict[str, Formula | Constraint]:
        """The rules by name. One that has no name is called ``rule`` and its number."""
        declared = Vocabulary({}, self.declarations)
        rules: dict[str, Formula | Constraint] = {}
        for number, (name, rule, (weight, cost)) in enumerate(self._rules):
            if name is None:
                name = f"rule{number + 1}"
                while name in self._names:
                    name += "_"
            try:
                rules[name] = _as_counts(rule, declared) if isinstance(rule, ListedCounts) else rule
            except ValueError as error:
                self.tokens.fail_at(self._offsets[number], str(error))
            if weight is not None:
                self.weights[name] = weight
            if cost is not None:
                self.costs[name] = cost
        return rules

    def _statement(self) -> None:
        tokens = self.tokens
        first, second = tokens.next, tokens.peek(1)
        if tokens.accept(";"):
            return
        readers = {"domain": self._domain, "predicate": self._predicate, "using": self._settings}
        if first.text in readers and second.kind == "name" and not second.starts_line:
            readers[tokens.take().text]()
        else:
            self._rule()
        if tokens.peek(1).starts_line and not tokens.next.starts_line:
            tokens.accept(".")
        if not tokens.next.starts_line and not tokens.accept(";"):
            openers = [*readers, "forall", "exists", "at least", "at most", "exactly", "between"]
            opening = f"at {second.text}" if first.text == "at" else first.text
            hint = suggestion(opening, openers) if tokens.next is second else ""
            if not hint and tokens.next.kind == "name":
                before = tokens.peek(-1).text
                hint = suggestion(before, ["forall", "exists", "not"]) or suggestion(
                    tokens.next.text, ["and", "or", "implies"]
                )
            tokens.unexpected("an operator or the end of the line", hint)

    def _settings(self) -> None:
        tokens = self.tokens
        while True:
            if tokens.accept_words("p", "="):
                self.p = as_exponent(self.reader.number())
            elif tokens.accept_words("semantics", "="):
                self.settings["semantics"] = tokens.expect("name", "the name of a semantics").text
            elif tokens.accept_words("implication", "=", "residuated"):
                self.settings["implication"] = "residuated"
            else:
                tokens.unexpected("'semantics=', 'p=' or 'implication=residuated'")
            if not tokens.accept(","):
                return

    def _domain(self) -> None:
        tokens = self.tokens
        name = tokens.take().text
        if not tokens.accept("="):
            self.declarations.append(Domain(name))
        elif tokens.accept("{"):
            members = self.reader.listed(lambda: tokens.expect("name", "a member's name").text, "}")
            self.declarations.append(Domain(name, members))
        else:
            self.declarations.append(Domain(name, self.reader.count()))

    def _predicate(self) -> None:
        tokens = self.tokens
        name = tokens.take().text
        has_slots = not tokens.next.starts_line and tokens.accept("(")
        slots = self.reader.listed(self._slot, ")") if has_slots else []
        domains, one_of, extensible = zip(*slots, strict=True) if slots else ((), (), ())
        if any(one_of[:-1]) or any(extensible[1:]):
            raise ValueError("only the last argument can be 'one of', and only the first take '+'")
        self.declarations.append(
            Predicate(name, *domains, one_of=any(one_of), extensible=any(extensible))
        )

    def _slot(self) -> tuple[Domain | int | None, bool, bool]:
        tokens = self.tokens
        one_of = tokens.accept_words("one", "of")
        if tokens.next.kind == "number":
            return self.reader.count(), one_of, tokens.accept("+")
        name = tokens.expect("name", "a domain, a size or '_'").text
        return None if name == "_" else Domain(name), one_of, tokens.accept("+")

    def _rule(self) -> None:
        tokens = self.tokens
        offset, name = tokens.next.offset, None
        if tokens.next.kind in ("name", "number") and tokens.peek(1).kind in (":", "["):
            name = tokens.take().text
            if name in self._names:
                raise ValueError(f"an earlier rule is called {name!r} too")
            self._names.add(name)
        start, bracketed = tokens.position, tokens.next.kind == "["
        options = self._options(self.reader) if bracketed else RuleOptions()
        if bracketed or name is not None:
            tokens.expect(":")
        if tokens.next.kind == "<":
            raise ValueError(
                "this rule is a plug-in's own code, which text cannot say; "
                "remove the line, and add the plug-in to the result with +"
            )
        rule = self._counted() or self.reader.formula()
        if isinstance(options.cost, Term) and isinstance(rule, Formula):
            # Only now is it known which names in the cost are variables.
            groups = [group for forall in leading_foralls(rule)[0] for group in forall.binders]
            scope = {variable.name: variable for group in groups for variable in group}
            end, tokens.position = tokens.position, start
            options, tokens.position = self._options(ExpressionReader(tokens, scope)), end
        self._rules.append((name, rule, options))
        self._offsets.append(offset)

    def _options(self, reader: ExpressionReader) -> RuleOptions:
        tokens, weight, cost = self.tokens, None, None
        tokens.expect("[")
        while True:
            learned = tokens.accept_words("learned")
            if weight is None and tokens.accept_words("weight"):
                start = reader.number() if tokens.accept("=") else 1.0
                weight = LearnedWeight(start) if learned else start
            elif cost is None and tokens.accept_words("soft"):
                cost = self._cost(reader, learned)
            else:
                tokens.unexpected("'weight=' or 'soft=', once each and perhaps after 'learned'")
            if not tokens.accept(","):
                tokens.expect("]")
                return RuleOptions(weight, cost)

    def _cost(self, reader: ExpressionReader, learned: bool) -> Cost:
        tokens = self.tokens
        if not tokens.accept("="):
            return LearnedCost() if learned else 1.0
        first = tokens.next
        if first.text == "inf" and tokens.peek(1).kind in (",", "]"):
            tokens.fail_at(first.offset, "a cost is finite; a rule that must hold takes none")
        cost = reader.term()
        if not isinstance(cost, Number):
            if learned:
                tokens.fail_at(first.offset, "a learned cost starts from a number")
            return cost
        return LearnedCost(cost.value) if learned else float(cost.value)

    def _lists_groups(self) -> bool:
        """Whether ``at most 1 of {...}`` or its like comes next, and no counting quantifier."""
        peek = self.tokens.peek
        word = peek(0).text
        if word == "at" and peek(1).text in ("least", "most"):
            after = 3
        elif word in ("exactly", "between") and peek(1).kind == "number":
            after = 2 if word == "exactly" else 4
        else:
            return False
        is_variable = peek(after + 1).kind in (":", ",", "in", "where")
        return peek(after).kind == "{" or (peek(after).text == "of" and not is_variable)

    def _counted(self) -> ListedCounts | None:
        tokens, count = self.tokens, self.reader.count
        bounds: tuple[int, int | None]
        if not self._lists_groups():
            return None
        if tokens.accept_words("at", "least"):
            bounds = count(), None
        elif tokens.accept_words("at", "most"):
            bounds = 0, count()
        elif tokens.take().text == "between":
            low = count()
            tokens.expect("&", "'and'")
            bounds = low, count()
        else:
            bounds = (exact := count()), exact
        if not tokens.accept_words("of"):
            tokens.unexpected("'of'")
        # The predicate is named only where no literal tells it.
        named = tokens.take().text if tokens.next.kind == "name" else None
        groups = []
        while tokens.accept("{"):
            groups.append(self.reader.listed(self._literal, "}"))
            tokens.accept(",")
        predicates = {atom.predicate for group in groups for atom, _ in group}
        predicates |= set() if named is None else {named}
        if len(predicates) != 1:
            raise ValueError("a counting rule takes groups in braces, all of one predicate")
        return ListedCounts(bounds[0], bounds[1], predicates.pop(), groups)

    def _literal(self) -> tuple[Atom, int]:
        offset, literal = self.tokens.next.offset, self.reader.formula()
        atom = literal.operand if isinstance(literal, Not) else literal
        if not isinstance(atom, Atom):
            self.tokens.fail_at(offset, "expected an atom or its negation")
        return atom, 1 if atom is literal else -1


def _as_counts(rule: ListedCounts, declared: Vocabulary) -> Counts:
    predicate = declared.predicates.get(rule.predicate)
    domains = predicate.domains if predicate else ()
    sizes = [declared.domains[d.name].size if isinstance(d, Domain) else d for d in domains]
    if predicate is None or None in sizes:
        raise ValueError(
            f"counting needs the shape declared, as in 'predicate {rule.predicate}(9)'"
        )
    shape = tuple(size or 0 for size in sizes)
    signature = Signature(predicate.name, shape, predicate.one_of, predicate.extensible)
    if signature.atoms >= 2**62:
        raise ValueError(f"{predicate.name} has too many atoms to count")

    def number(atom: Atom) -> int:
        flat = 0
        for term, size in zip(atom.arguments, shape, strict=False):
            position = term.value if isinstance(term, Number) else None
            if isinstance(term, Constant) and term.name in declared.members:
                position = declared.members[term.name][1]
            if not isinstance(position, int) or not 0 <= position < size:
                break
            flat = flat * size + position
        else:
            if len(atom.arguments) == len(shape):
                return flat + 1
        raise ValueError(f"{atom} is no atom of '{predicate}'")

    groups = [[sign * number(atom) for atom, sign in group] for group in rule.groups]
    return Counts(signature, groups, rule.at_least, rule.at_most)


def read_open_formula(text: str, vocabulary: Vocabulary) -> Formula:
    """One formula, in which each name that the vocabulary has no constant for is a variable."""

    def read(scope: Mapping[str, Variable]) -> Formula:
        tokens = Tokens(text)
        try:
            formula = ExpressionReader(tokens, scope).formula()
            formula.require_within_limits()
        except ParseError:
            raise
        except ValueError as error:
            tokens.fail_at(0, str(error))
        tokens.expect("end", "an operator or the end of the text")
        return formula

    scope = {}
    for node in read({}).walk():
        if isinstance(node, Constant) and node.name not in vocabulary.members:
            symbol, domains = (
                vocabulary.symbols.get(node.name),
                vocabulary.variables.get(node.name, set()),
            )
            domain = next(iter(domains)) if len(domains) == 1 else None
            if symbol is None or symbol.role != "constant":
                scope[node.name] = Variable(node.name, Domain(domain) if domain else None)
    return read(scope)


def write_rules(
    rules: Mapping[str, Formula | Constraint],
    weights: Mapping[str, Weight],
    costs: Mapping[str, Cost],
    declarations: Iterable[Domain | Predicate],
    semantics: Semantics | None,
    p: float | None,
) -> str:
    """The text of a knowledge base."""
    settings = [] if semantics is None else [f"semantics={quoted(semantics.name)}"]
    settings += ["implication=residuated"] if semantics and semantics.residuated else []
    settings += [] if p is None else [f"p={numeral(p)}"]
    lines = [f"using {', '.join(settings)}"] if settings else []
    lines += map(str, declarations)
    for name, rule in rules.items():
        head = quoted(name) + _write_options(weights.get(name), costs.get(name))
        lines.append(f"{head}: {_write_constraint(rule) if isinstance(rule, Constraint) else rule}")
    return "\n".join(lines)


def _write_options(weight: Weight | None, cost: Cost | None) -> str:
    options = []
    for word, value in [("soft", cost), ("weight", weight)]:
        if isinstance(value, LearnedWeight | LearnedCost):
            now = value()
            # The shortest digits that give a float32 cost back: 0.1, and not 0.10000000149011612.
            short = word == "soft" and now.dtype == torch.float32
            number = float(str(np.float32(now.item()))) if short else now.item()
            options.append(f"learned {word}={numeral(number)}")
        elif isinstance(value, Term):
            options.append(f"{word}=({value})" if str(value) == "inf" else f"{word}={value}")
        elif value is not None:
            options.append(f"{word}={numeral(value)}")
    return f" [{', '.join(options)}]" if options else ""


def _write_constraint(rule: Constraint) -> str:
    signature, name = rule.signature, quoted(rule.signature.name)
    if type(rule) is not Counts:
        return f"<{type(rule).__name__} on {name}>"
    if rule.at_most is None:
        bounds = f"at least {rule.at_least}"
    elif rule.at_least == rule.at_most:
        bounds = f"exactly {rule.at_most}"
    else:
        bounds = (
            f"between {rule.at_least} and {rule.at_most}"
            if rule.at_least
            else f"at most {rule.at_most}"
        )

    def literal(number: int) -> str:
        arguments = signature.atom_name(abs(number) - 1).removeprefix(signature.name)
        return f"{'~' if number < 0 else ''}{name}{arguments}"

    groups = [f"{{{', '.join(map(literal, group))}}}" for group in rule.groups]
    head = f"{bounds} of" if any(rule.groups) else f"{bounds} of {name}"
    return head + ",".join(f"{' ' if len(groups) == 1 else chr(10) + '    '}{g}" for g in groups)
