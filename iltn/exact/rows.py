"""The ground program as a list of rows, and pairwise exclusions gathered into counts."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from ..ground.program import CountTable

#: Fewer literals than this that exclude each other are as cheap pair by pair.
SMALLEST_CLIQUE = 4


class Row(NamedTuple):
    """From ``low`` to ``high`` of the literals hold. It is soft if it has a ``cost``."""

    rule: str
    literals: list[int]
    low: int
    high: int
    cost: int | None = None

    @property
    def is_clause(self) -> bool:
        return self.low == 1 and self.high >= len(self.literals)

    @property
    def is_pair(self) -> bool:
        """Whether it says that two literals exclude each other."""
        return len(self.literals) == 2 and self.is_clause and self.cost is None


def rows_of(table: CountTable) -> list[Row]:
    high = table.literals.shape[1] if table.at_most is None else table.at_most
    costs = [None] * len(table) if table.cost is None else table.cost.tolist()
    return [
        Row(table.rule, literals, table.at_least, high, cost)
        for literals, cost in zip(table.literals.tolist(), costs, strict=True)
    ]


def with_cliques_counted(rows: list[Row]) -> list[Row] | None:
    """The same rules, with "at most one" for literals that all exclude each other, if any do.

    A count remembers whether one of its literals held. The pairs would remember which.
    """
    excludes: dict[int, set[int]] = defaultdict(set)
    pairs: dict[tuple[int, int], Row] = {}
    kept = []
    for row in rows:
        if row.is_pair:
            first, second = sorted(literal ^ 1 for literal in row.literals)
            excludes[first].add(second)
            excludes[second].add(first)
            pairs[first, second] = row
        else:
            kept.append(row)
    covered: dict[int, set[int]] = defaultdict(set)
    cliques: dict[frozenset[int], str] = {}
    for (first, second), row in pairs.items():
        if second in covered[first]:
            continue
        clique, common = {first, second}, excludes[first] & excludes[second]
        for literal in sorted(common):
            if literal in common:
                clique.add(literal)
                common &= excludes[literal]
        if len(clique) >= SMALLEST_CLIQUE:
            cliques[frozenset(clique)] = row.rule
            for literal in clique:
                covered[literal] |= clique
    if not cliques:
        return None
    # A clause over the very literals of a clique makes it "exactly one".
    clauses = {frozenset(row.literals) for row in kept if row.is_clause and row.cost is None}
    kept = [
        row
        for row in kept
        if not (row.is_clause and row.cost is None and frozenset(row.literals) in cliques)
    ]
    kept += [row for (first, second), row in pairs.items() if second not in covered[first]]
    return kept + [Row(rule, sorted(one), int(one in clauses), 1) for one, rule in cliques.items()]
