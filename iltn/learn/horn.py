"""Soft Horn rules from the facts of a knowledge graph, and the predictions that they make."""

from __future__ import annotations

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from typing_extensions import override

from ..logic import And, Atom, Constant, Domain, Facts, Formula, Predicate, Term, Variable, forall
from ..logic.syntax.names import suggestion
from .chance import Integers
from .graph import Graph, Triple, blocks
from .matching import Matcher
from .mining import Records, Selection, chain_rules, constant_rules, trust
from .rules import Finding, LearnedRules

LONGEST_CHAIN = 5


def horn_rules(
    triples: Iterable[Sequence[Any]],
    *,
    length: int = 3,
    constants: bool = True,
    min_support: int = 2,
    min_confidence: float = 0.1,
    per_relation: int = 50,
    beyond_chance: bool = True,
    paths: int = 50_000_000,
    progress: bool = True,
) -> HornRules:
    """Soft rules that the facts mostly obey: chains of relations and their inverses, and constants.

    >>> line = "abcdefg"
    >>> facts = [(line[n], "parent", line[n + 1]) for n in range(6)]
    >>> facts += [(line[n], "grandparent", line[n + 2]) for n in range(4)]
    >>> rules = horn_rules(facts, length=2)
    >>> print(rules.predict("e", "grandparent", None)[0])
    grandparent(e, g)  0.50
        grandparent_1: forall x, y, z: parent(x, y) & parent(y, z) -> grandparent(x, z)
            parent(e, f), parent(f, g)

    A rule's cases are the different conclusions that it draws, and its support is how many of
    them are facts. A broken instance costs ``-log(1 - support / (cases + 3))``.

    Args:
        triples: Names ``(head, relation, tail)``.
        length: The most relations in a rule's body, up to 5.
        constants: Whether to find rules such as ``born_in(x, paris) -> speaks(x, french)`` too.
        min_support: The least support of a rule.
        min_confidence: The least share of its cases that are facts.
        per_relation: How many chain rules one relation keeps, and how many with constants.
        beyond_chance: Whether a rule must do better than the luckiest would on random facts.
        paths: How many paths of each length are counted. In a graph with more, support and cases
            are those of a random sample of the entities that a chain starts from.
        progress: Whether long work shows a bar on stderr.
    """
    if not 1 <= length <= LONGEST_CHAIN:
        raise ValueError(f"length must be from 1 to {LONGEST_CHAIN}, got {length}")
    if not 0 <= min_confidence <= 1:
        raise ValueError(f"min_confidence must be from 0 to 1, got {min_confidence}")
    if min(min_support, per_relation, paths) < 1:
        raise ValueError("min_support, per_relation and paths must be 1 or more")
    graph = Graph(triples)
    selection = Selection(min_support, min_confidence, per_relation, beyond_chance)
    records, closing = chain_rules(graph, length, selection, paths, progress)
    if constants:
        # In rule text a name is a constant or a predicate, never both.
        usable = np.array([name not in graph.relations for name in graph.entities])
        records = np.concatenate([records, constant_rules(graph, usable, selection)])
    # Among equally trusted rules the plainest comes first: a short body, read from left to right.
    bodies = [graph.decode(body) for body in records["body"].tolist()]
    plainness = [sum(step % 2 for step in body) for body in bodies], [*map(len, bodies)]
    distrust = -trust(records["support"], records["cases"])
    order = np.lexsort([*plainness, distrust, records["head"] // 2])
    return HornRules(graph, records[order], closing, min_support)


class Reason(NamedTuple):
    """A rule, by name, and facts that make its body true."""

    name: str
    rule: Formula
    facts: tuple[Triple, ...]


class Prediction(NamedTuple):
    """A triple, the discounted confidence of its best rule, and its reasons, the best first."""

    triple: Triple
    confidence: float
    reasons: tuple[Reason, ...]

    @override
    def __str__(self) -> str:
        lines = [f"{_written(self.triple)}  {self.confidence:.2f}"]
        for name, rule, facts in self.reasons[:3]:
            lines += [f"    {name}: {rule}", f"        {', '.join(map(_written, facts))}"]
        more = [f"    and {len(self.reasons) - 3} more"] if self.reasons[3:] else []
        return "\n".join(lines + more)


class Matches(NamedTuple):
    """One entry ``[n]`` for each query, answer and rule that gives it, sorted in that order."""

    query: Tensor
    """The query's position."""
    answer: Tensor
    """A position in ``entities``."""
    rule: Tensor
    """A position in ``rules``."""
    paths: Tensor
    """In how many ways the rule's body holds."""
    confidence: Tensor
    """The rule's confidence, discounted for few cases."""


class HornRules(LearnedRules):
    """What :func:`horn_rules` returns: a knowledge base that also keeps the facts it came from.

    Attributes:
        entities: Their names, in the order of the axes of each predicate.
        relations: Their names.
    """

    def __init__(self, graph: Graph, records: Records, closing: set[int], min_support: int) -> None:
        writer = _Writer(graph, closing)
        super().__init__(writer.findings(records), writer.declarations)
        self.entities, self.relations = tuple(graph.entities), tuple(graph.relations)
        self._graph, self._records, self._min_support = graph, records, min_support
        self._matchers: dict[int, Matcher] = {}

    @cached_property
    def facts(self) -> dict[str, Facts]:
        """The facts by relation, as groundings: ``rules.check(**rules.facts)``."""
        graph = self._graph
        pairs = np.column_stack([graph.source, graph.target])
        return {
            name: Facts(pairs[graph.step == 2 * number], (graph.size, graph.size))
            for name, number in graph.relations.items()
        }

    def predict(self, head: str | None, relation: str, tail: str | None) -> list[Prediction]:
        """What one application of the rules concludes, the likeliest first.

        Give ``None`` for the entity that is asked for; known facts are then left out. Give both
        entities to see the reasons for one triple. The best rule ranks, and the next breaks ties.
        """
        if head is None and tail is None:
            raise ValueError("give the head, the tail or both")
        graph, matcher = self._graph, self._matcher(relation, inverse=head is None)
        start, *end = (_number("entity", e, graph.entities) for e in (head, tail) if e is not None)
        known = graph.target[(graph.source == start) & (graph.step == matcher.step)]
        found: dict[int, dict[int, list[int]]] = defaultdict(dict)
        for _, answers, rules, bodies in matcher.instances(np.array([start]), np.array([-1])):
            for n in np.flatnonzero(answers == end[0] if end else ~np.isin(answers, known)):
                found[answers[n]].setdefault(int(rules[n]), bodies[:, n].tolist())
        names, trusts = list(self.rules), trust(self._records["support"], self._records["cases"])
        predictions = []
        for answer in sorted(found, key=lambda a: list(trusts[sorted(found[a])]), reverse=True):
            reasons = [self._reason(names[n], n, body) for n, body in sorted(found[answer].items())]
            ends = self.entities[start], self.entities[answer]
            triple = _triple(self.relations, matcher.step, *ends)
            predictions.append(Prediction(triple, trusts[min(found[answer])].item(), (*reasons,)))
        return predictions

    def matches(
        self,
        entities: Tensor,
        relation: str,
        *,
        inverse: bool = False,
        hidden: Tensor | None = None,
    ) -> Matches:
        """Every answer that some rule gives to a batch of queries, for a ranker of your own.

        Args:
            entities: ``[queries]``: heads whose tails are asked for, as positions in ``entities``.
            relation: Its name.
            inverse: Whether they are tails, whose heads are asked for.
            hidden: ``[queries]``: a known answer of each, to train on. That fact is then in no
                body and in no rule's support, as if it were unknown.
        """
        matcher, size = self._matcher(relation, inverse), self._graph.size
        starts = self._positions(entities)
        held_out = np.full_like(starts, -1) if hidden is None else self._positions(hidden)
        if len(held_out) != len(starts):
            raise ValueError(f"{len(starts)} queries need as many hidden, got {len(held_out)}")
        count, found = max(len(self._records), 1), []
        for block in blocks(self._graph.walk_counts(len(matcher.prefixes))[starts]):
            instances = matcher.instances(starts[block], held_out[block])
            keys = [(block[i.query] * size + i.answer) * count + i.rule for i in instances]
            found.append(np.unique(np.concatenate(keys), return_counts=True))
        key, paths = map(np.concatenate, zip(*found, strict=True))
        query, answer, rule = np.unravel_index(key, (max(len(starts), 1), size, count))
        uses = query * count + rule
        support = self._records["support"][rule] - np.isin(uses, uses[answer == held_out[query]])
        confidence = trust(support, self._records["cases"][rule]).astype(np.float32)
        columns, kept = (query, answer, rule, paths, confidence), support >= self._min_support
        return Matches(*(torch.from_numpy(column[kept]).to(entities.device) for column in columns))

    def _matcher(self, relation: str, inverse: bool) -> Matcher:
        step = 2 * _number("relation", relation, self._graph.relations) + inverse
        if step not in self._matchers:
            self._matchers[step] = Matcher(self._graph, self._records, step)
        return self._matchers[step]

    def _positions(self, entities: Tensor) -> Integers:
        size = self._graph.size
        is_list = entities.dim() == 1 and not entities.is_floating_point()
        if not is_list or ((entities < 0) | (entities >= size)).any():
            raise ValueError(f"expected entities as a list of positions from 0 to {size - 1}")
        return entities.cpu().long().numpy()

    def _reason(self, name: str, number: int, body: list[int]) -> Reason:
        steps = self._graph.decode(int(self._records["body"][number]))
        ends = itertools.pairwise(self.entities[entity] for entity in body)
        facts = (_triple(self.relations, s, *pair) for s, pair in zip(steps, ends, strict=True))
        rule = self.rules[name]
        assert isinstance(rule, Formula)
        return Reason(name, rule, tuple(facts))


class _Writer:
    """Turns records into formulas."""

    def __init__(self, graph: Graph, closing: set[int]) -> None:
        self.graph, self.closing = graph, closing
        self.entities, self.relations = list(graph.entities), list(graph.relations)
        domain = Domain(next(self._unused(["Entity"])), self.entities)
        self.declarations: list[Domain | Predicate] = [domain]
        self.declarations += [Predicate(name, domain, domain) for name in self.relations]
        self.variables = [Variable(name) for name in self._unused("xyzuvw")]

    def findings(self, records: Records) -> dict[str, Finding]:
        found, numbers = {}, Counter[str]()
        for head, head_constant, body, body_constant, support, cases in records.tolist():
            steps, x = self.graph.decode(body), self.variables[0]
            if head_constant < 0:
                rule = self._chain(steps, head)
            else:
                premise = self._atom(steps[0], x, Constant(self.entities[body_constant]))
                conclusion = self._atom(head, x, Constant(self.entities[head_constant]))
                rule = forall(x, premise >> conclusion)
            numbers[relation := self.relations[head // 2]] += 1
            cost = float(f"{-math.log1p(-trust(support, cases)):.3g}")
            found[f"{relation}_{numbers[relation]}"] = Finding(rule, support, cases, cost=cost)
        return found

    def _chain(self, steps: list[int], head: int) -> Formula:
        along = self.variables[: len(steps) + 1]
        body = [self._atom(step, *along[n : n + 2]) for n, step in enumerate(steps)]
        # Paths visit no entity twice. The guard says so only where the facts would allow it.
        different = [
            along[first] != along[last]
            for first, last in itertools.combinations(range(len(along)), 2)
            if self.graph.encode(steps[first:last]) in self.closing
        ]
        rule = _all_of(body) >> self._atom(head, along[0], along[-1])
        return forall(along, rule, where=_all_of(different) if different else None)

    def _atom(self, step: int, source: Term, target: Term) -> Atom:
        return Atom(self.relations[step // 2], (target, source) if step % 2 else (source, target))

    def _unused(self, names: Iterable[str]) -> Iterator[str]:
        for name in names:
            while name in self.graph.entities or name in self.graph.relations:
                name += "_"
            yield name


def _all_of(parts: Sequence[Formula]) -> Formula:
    return And(tuple(parts)) if parts[1:] else parts[0]


def _triple(relations: Sequence[str], step: int, source: str, target: str) -> Triple:
    head, tail = (target, source) if step % 2 else (source, target)
    return head, relations[step // 2], tail


def _written(triple: Triple) -> str:
    head, relation, tail = triple
    return str(Predicate(relation)(head, tail))


def _number(kind: str, name: object, numbers: dict[str, int]) -> int:
    if (name := str(name)) not in numbers:
        raise ValueError(f"the facts have no {kind} {name!r}{suggestion(name, numbers)}")
    return numbers[name]
