"""Count the support of every chain rule, and of every rule with constants, and keep the best."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .chance import Floats, Integers, evidence
from .graph import BLOCK, MOST_PATHS, Graph, blocks, join
from .progress import progress_bar

#: One record a rule. A chain rule has the steps ``body`` from x to y, and concludes the step
#: ``head`` from x to y; its constants are -1. In any other, ``body`` is a chain of one step from x
#: to ``body_constant``, and ``head`` leads from x to ``head_constant``.
RULE = np.dtype(
    [(name, np.int64) for name in ("head", "head_constant", "body", "body_constant")]
    + [("support", np.int64), ("cases", np.int64)]
)
Records = NDArray[np.void]

#: Imagined cases in which a rule failed, so that 2 of 2 counts for less than 90 of 100.
DOUBT = 3


def trust(support: Any, cases: Any) -> Floats:
    """Confidence, discounted for few cases."""
    return np.asarray(support / (cases + DOUBT))


class Selection(NamedTuple):
    """Which rules are kept. The fields are arguments of :func:`horn_rules`."""

    min_support: int
    min_confidence: float
    per_relation: int
    beyond_chance: bool

    def admit(self, rules: Records, base_rate: Floats, tried: int) -> Records:
        """Of ``tried`` rules, those that pass; each one's head holds at ``base_rate`` by chance."""
        support, cases = rules["support"], rules["cases"]
        passes = (support >= self.min_support) & (support >= self.min_confidence * cases)
        if self.beyond_chance:
            misses = (cases - support)[passes]
            passes[passes] = evidence(misses, cases[passes], 1 - base_rate[passes]) > np.log(tried)
        return self.best(rules[passes])

    def best(self, rules: Records) -> Records:
        """For each relation its most trusted rules, the shortest first among equals."""
        relation = rules["head"] // 2
        order = np.lexsort([rules["body"], -trust(rules["support"], rules["cases"]), relation])
        rank = np.arange(len(rules)) - relation[order].searchsorted(relation[order])
        best: Records = rules[order[rank < self.per_relation]]
        return best


def chain_rules(
    graph: Graph, length: int, selection: Selection, paths: int, progress: bool
) -> tuple[Records, set[int]]:
    """Rules with up to ``length`` steps, and the chains that can lead back to where they began."""
    if (graph.steps + 1) ** length * graph.size * graph.size >= 1 << 63:
        raise ValueError(
            f"chains of {length} of {len(graph.relations):,} relations over {graph.size:,} "
            "entities are too many to number; lower length="
        )
    facts = np.bincount(graph.step, minlength=graph.steps)
    found, closing = [], set[int]()
    for steps in range(1, length + 1):
        rules, tried = _count_chains(graph, steps, paths, closing, progress)
        rules = rules[rules["body"] != rules["head"] + 1]  # r(x, y) -> r(x, y) says nothing.
        found.append(selection.admit(rules, facts[rules["head"]] / graph.size**2, tried))
    return selection.best(np.concatenate(found)), closing


def _count_chains(
    graph: Graph, length: int, budget: int, closing: set[int], progress: bool
) -> tuple[Records, int]:
    """The rules of one length with any support, and how many were possible."""
    work = graph.walk_counts(length)
    sources = np.random.default_rng(0).permutation(np.flatnonzero(work <= MOST_PATHS))
    sources = np.sort(sources[: work[sources].cumsum().searchsorted(budget) + 1])
    chains, size = (graph.steps + 1) ** length, graph.size
    forward = np.flatnonzero(graph.step % 2 == 0)
    cases, support = _Tally(), _Tally()
    with progress_bar(f"chains of {length}", work[sources].sum(), progress) as bar:
        for block in (sources[places] for places in blocks(work[sources])):
            paths = graph.start(block)
            for _ in range(length):
                paths, closed = graph.extend(paths)
            closing.update(np.unique(closed).tolist())
            # A case is a pair of ends, however many paths of the chain join them.
            keys = np.sort((paths.entities[0] * size + paths.entities[-1]) * chains + paths.chain)
            pairs, chain = np.divmod(keys[np.diff(keys, prepend=-1) != 0], chains)
            edges = forward[join(block, graph.source[forward])[1]]
            edge, case = join(graph.source[edges] * size + graph.target[edges], pairs)
            cases.add(chain)
            support.add(chain[case] * graph.steps + graph.step[edges[edge]])
            bar.update(work[block].sum())
    (bodies, counts), (keys, hits) = cases.totals(), support.totals()
    body, head = np.divmod(keys, graph.steps)
    rules = _records(head, -1, body, -1, hits, counts[bodies.searchsorted(body)])
    return rules, max(len(bodies), 1) * len(graph.relations)


def constant_rules(graph: Graph, usable: NDArray[np.bool_], selection: Selection) -> Records:
    """Rules such as ``born_in(x, paris) -> speaks(x, french)``, on the ``usable`` entities."""
    from scipy.sparse import csr_array

    # A property is a step with its target. The product counts the entities that have two of them.
    keys, numbers, sizes = np.unique(
        graph.step * graph.size + graph.target, return_inverse=True, return_counts=True
    )
    step, constant = np.divmod(keys, graph.size)
    kept = (sizes[numbers] >= selection.min_support) & usable[graph.target]
    entries = np.ones(kept.sum(), np.int64), (graph.source[kept], numbers[kept])
    has = csr_array(entries, shape=(graph.size, len(keys)))
    holders, found = has.T.tocsr(), [np.empty(0, RULE)]
    for block in blocks(holders @ has.sum(1).astype(np.float64)):
        shared = (holders[block] @ has).tocoo()
        head, body = block[shared.row], shared.col
        rules = _records(
            step[head], constant[head], step[body] + 1, constant[body], shared.data, sizes[body]
        )
        # With one constant on both sides, it is a case of a chain rule.
        new = constant[head] != constant[body]
        found.append(selection.admit(rules[new], sizes[head[new]] / graph.size, len(keys) ** 2))
    return selection.best(np.concatenate(found))


def _records(*fields: Integers | int) -> Records:
    rules = np.empty(np.shape(fields[0]), RULE)
    for name, field in zip(RULE.names or (), fields, strict=True):
        rules[name] = field
    return rules


class _Tally:
    """How often each key was added."""

    def __init__(self) -> None:
        self._parts = [(np.empty(0, np.int64), np.empty(0, np.int64))]

    def add(self, keys: Integers) -> None:
        self._parts.append(np.unique(keys, return_counts=True))
        # Merge whenever the new parts outgrow the merged one, so that merging stays linear.
        if sum(len(keys) for keys, _ in self._parts[1:]) > max(len(self._parts[0][0]), BLOCK):
            self._parts = [self.totals()]

    def totals(self) -> tuple[Integers, Integers]:
        keys, counts = map(np.concatenate, zip(*self._parts, strict=True))
        keys, numbers = np.unique(keys, return_inverse=True)
        return keys, np.bincount(numbers, counts, len(keys)).astype(np.int64)
