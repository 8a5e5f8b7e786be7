"""Facts as questions about one of their ends, and the filtered rank of each answer."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

import iltn

Triple = tuple[str, str, str]  # Head, relation, tail.

CHUNK = 64


class Queries(NamedTuple):
    """Questions along one relation, from the entities ``asked [n]`` to ``answers [n]``."""

    relation: str
    #: Whether they ask for heads.
    inverse: bool
    asked: Tensor
    answers: Tensor

    def select(self, rows: Tensor | slice) -> Queries:
        return self._replace(asked=self.asked[rows], answers=self.answers[rows])

    def chunks(self) -> Iterator[Queries]:
        return (self.select(slice(n, n + CHUNK)) for n in range(0, len(self.asked), CHUNK))


def queries_of(triples: Iterable[Triple], rules: iltn.learn.HornRules) -> list[Queries]:
    """Both questions of each triple whose names all occur in the facts behind ``rules``."""
    numbers, pairs = {name: n for n, name in enumerate(rules.entities)}, defaultdict(list)
    for head, relation, tail in sorted(triples):
        if head in numbers and tail in numbers:
            pairs[relation].append((numbers[head], numbers[tail]))
    found = []
    for relation in filter(pairs.__contains__, rules.relations):
        heads, tails = torch.tensor(pairs[relation]).T
        found += [Queries(relation, False, heads, tails), Queries(relation, True, tails, heads)]
    return found


def filtered_metrics(
    score: Callable[[Queries], Tensor],
    rules: iltn.learn.HornRules,
    test: set[Triple],
    true: set[Triple],
) -> dict[str, float]:
    """Hits and MRR over both ends of each ``test`` triple.

    Other true answers do not count against one. An answer in a tie has its expected rank, the
    middle one. A triple with a name that the rules never saw ties with every entity.

    Args:
        score: Gives ``[n, entities]`` for some queries; higher is better.
        rules: Number the entities.
        test: What to ask.
        true: Every triple that is known to be true.
    """
    entities = len({name for triple in true for name in triple[::2]})
    others = defaultdict(list)
    for relation, inverse, asked, answers in queries_of(true, rules):
        for entity, answer in zip(asked.tolist(), answers.tolist(), strict=True):
            others[relation, inverse, entity].append(answer)
    above, tied = [], []
    for queries in (chunk for whole in queries_of(test, rules) for chunk in whole.chunks()):
        scores = score(queries).nan_to_num(-torch.inf)
        own = scores.gather(1, queries.answers[:, None])
        for row, entity in zip(scores, queries.asked.tolist(), strict=True):
            row[others[queries.relation, queries.inverse, entity]] = torch.nan
        above += (scores > own).sum(1).tolist()
        tied += ((scores == own).sum(1) + 1).tolist()
    unseen = 2 * len(test) - len(above)
    ranks = torch.tensor(above + [0] * unseen), torch.tensor(tied + [entities] * unseen)
    return expected_metrics(*ranks)


def expected_metrics(above: Tensor, tied: Tensor) -> dict[str, float]:
    """Means over answers that ``above [n]`` others beat, and that are one of ``tied [n]`` equals.

    >>> expected_metrics(torch.tensor([0]), torch.tensor([4]))
    {'hits@1': 0.25, 'hits@3': 0.75, 'hits@10': 1.0, 'MRR': 0.4}
    """
    above, tied = above.double(), tied.double()
    shares = {f"hits@{k}": ((k - above) / tied).clamp(0, 1) for k in (1, 3, 10)}
    shares["MRR"] = 1 / (above + (tied + 1) / 2)
    return {name: share.mean().item() for name, share in shares.items()}
