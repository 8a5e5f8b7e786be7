"""Two ways to turn the rules that give an answer into its score: fixed, and learned."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor, nn
from tqdm import tqdm

import iltn

from .queries import CHUNK, Queries

#: How many of an answer's best rules are looked at one by one.
BEST = 3
#: Their confidences, the logarithms of those, and five sums over all its rules.
FEATURES = 2 * BEST + 5
#: Training keeps about this many matches of a query, an answer and a rule.
MOST_MATCHES = 24_000_000
#: The most training queries for one direction of one relation.
MOST_QUERIES = 6000
#: A rule with less support gets no vector of its own, which would only memorise its facts.
LEAST_SUPPORT = 10


class Candidates(NamedTuple):
    """The ``C`` answers that some rule gives to some queries, through ``M`` matches."""

    queries: Queries
    #: ``[C]`` each: the query's position, the answer, and where its matches begin.
    query: Tensor
    answer: Tensor
    starts: Tensor
    #: ``[C, FEATURES]``, which begin with the confidences of the best rules.
    features: Tensor
    #: ``[M]``
    rule: Tensor
    #: ``[2, M]``: by how many paths the rule leads there, and their share of all its paths.
    strength: Tensor


def candidates(rules: iltn.learn.HornRules, queries: Queries, hide: bool = False) -> Candidates:
    """Apply the rules; with ``hide``, as if each query's own fact were unknown."""
    hidden = queries.answers if hide else None
    found = rules.matches(queries.asked, queries.relation, inverse=queries.inverse, hidden=hidden)
    pairs = found.query * len(rules.entities) + found.answer
    _, owner, counts = pairs.unique_consecutive(return_inverse=True, return_counts=True)
    starts = counts.cumsum(0) - counts
    # Rules are in order of confidence, so an answer's first matches are its best.
    places = torch.arange(BEST)
    best = found.confidence[(starts[:, None] + places).clamp(max=len(pairs) - 1)]
    best *= places < counts[:, None]
    uses = found.query * len(rules.rules) + found.rule
    paths = found.paths.float()
    share = paths / uses.bincount(paths)[uses]
    noisy_or = -torch.log1p(-found.confidence)
    terms = [noisy_or, found.confidence * share, share, paths, torch.ones_like(paths)]
    sums = torch.zeros(len(starts), len(terms)).index_add_(0, owner, torch.stack(terms, 1))
    logs = torch.cat([best, sums], 1).add(1e-3).log() / 4
    features = torch.cat([best, logs], 1)
    strength = torch.stack([paths.log1p(), share.sqrt()]).half()
    query, answer = found.query[starts], found.answer[starts]
    return Candidates(queries, query, answer, starts, features, found.rule.int(), strength)


def by_best_rule(rules: iltn.learn.HornRules, queries: Queries) -> Tensor:
    """Scores ``[n, entities]``: the most confident rule decides, and the next ones break ties."""
    found = candidates(rules, queries)
    order = found.features[:, :BEST].unique(dim=0, return_inverse=True)[1]
    scores = torch.zeros(len(queries.asked), len(rules.entities))
    return scores.index_put_((found.query, found.answer), order + 1.0)


class Ranker(nn.Module):
    """A small network that weighs the rules behind an answer. It has no vector for an entity.

    It also sees how many facts of each relation both entities have: a word that already has a
    hypernym seldom needs another.
    """

    def __init__(self, rules: iltn.learn.HornRules, facts: list[Queries], width: int = 32) -> None:
        super().__init__()
        self.rules, self.facts = rules, facts
        #: The two directions of a relation are neighbours, so ``^ 1`` turns one round.
        self.directions = {queries[:2]: number for number, queries in enumerate(facts)}
        counts = [queries.asked.bincount(minlength=len(rules.entities)) for queries in facts]
        self.degrees = torch.stack(counts, 1).float()
        common = torch.tensor([count >= LEAST_SUPPORT for count in rules.support.values()])
        #: Each rule's place among the vectors. The rare ones share place 0.
        self.row = common.cumsum(0) * common
        self.vectors = nn.Embedding(2 * (int(common.sum()) + 1), 2 * width, sparse=True)
        nn.init.zeros_(self.vectors.weight)
        inputs = FEATURES + 4 * len(facts)
        self.shared = nn.Linear(inputs, width)
        #: What each direction of each relation adds to the shared layer.
        self.own = nn.Embedding(len(facts), (inputs + 1) * width, sparse=True)
        nn.init.zeros_(self.own.weight)
        last = nn.Linear(width, 1, bias=False)
        nn.init.zeros_(last.weight)  # It starts by trusting the best rule.
        self.head = nn.Sequential(nn.ReLU(), nn.Linear(width, width), nn.ReLU(), last)

    def forward(self, found: Candidates, hide: bool = False) -> Tensor:
        """A score for each candidate, ``[C]``."""
        queries, direction = found.queries, self.directions[found.queries[:2]]
        asked, answers = self.degrees[queries.asked], self.degrees[found.answer]
        if hide:
            asked[:, direction] -= 1
            answers[:, direction ^ 1] -= (found.answer == queries.answers[found.query]).float()
        own = self.own(torch.tensor(direction)).view(-1, self.shared.out_features)
        weight, bias = self.shared.weight.T + own[1:], self.shared.bias + own[0]
        of_query, of_answer = weight.tensor_split([2 * len(self.facts)])
        hidden = torch.addmm(bias, _profile(asked), of_query).index_select(0, found.query)
        hidden = hidden.addmm(torch.cat([_profile(answers), found.features], 1), of_answer)
        # The sum of the rules' vectors, each scaled by its strength, is a sparse product.
        used, rule = self.row[found.rule].unique(return_inverse=True)
        vectors = self.vectors(2 * used + queries.inverse).chunk(2, 1)
        for table, strength in zip(vectors, found.strength.float(), strict=True):
            hidden = hidden + nn.functional.embedding_bag(
                rule, table, found.starts, mode="sum", per_sample_weights=strength
            )
        scores: Tensor = self.head(hidden)[:, 0] + 4 * found.features[:, BEST]
        return scores

    @torch.no_grad()
    def scores(self, queries: Queries) -> Tensor:
        """``[n, entities]``. Answers that no rule gives come last, the commonest first."""
        found = candidates(self.rules, queries)
        popularity = self.degrees[:, self.directions[queries[:2]] ^ 1]
        scores = (popularity.log1p() - 1000).repeat(len(queries.asked), 1)
        return scores.index_put_((found.query, found.answer), self(found))

    def fit(self, epochs: int) -> None:
        """Learn to find each known fact from the others."""
        lessons = self._lessons()
        sparse = [self.vectors.weight, self.own.weight]
        dense = [*self.shared.parameters(), *self.head.parameters()]
        optimisers = torch.optim.SparseAdam(sparse, 1e-2), torch.optim.Adam(dense, 3e-3, fused=True)
        order = [lessons[n] for _ in range(epochs) for n in torch.randperm(len(lessons)).tolist()]
        schedules = [torch.optim.lr_scheduler.LinearLR(o, 1, 0.01, len(order)) for o in optimisers]
        for found, right in tqdm(order, "training the ranker", mininterval=1):
            scores = self(found, hide=True).clamp(-40, 40)
            totals = torch.zeros(len(found.queries.asked)).index_add(0, found.query, scores.exp())
            loss = (totals[found.query[right]].log() - scores[right]).sum() / CHUNK
            self.zero_grad()
            loss.backward()
            for optimiser, schedule in zip(optimisers, schedules, strict=True):
                optimiser.step()
                schedule.step()

    def _lessons(self) -> list[tuple[Candidates, Tensor]]:
        """Candidates for known facts, each with the places of the right ones."""
        lessons, total = [], sum(min(len(q.asked), MOST_QUERIES) for q in self.facts)
        for facts in tqdm(self.facts, "applying the rules", mininterval=1):
            chosen = facts.select(torch.randperm(len(facts.asked))[:MOST_QUERIES])
            budget = MOST_MATCHES * len(chosen.asked) / total
            known = facts.asked * len(self.degrees) + facts.answers
            for queries in chosen.chunks():
                found = candidates(self.rules, queries, hide=True)
                right = found.answer == queries.answers[found.query]
                pairs = queries.asked[found.query] * len(self.degrees) + found.answer
                # Other true answers are no rivals. A query that no rule answers teaches nothing.
                rivals = ~torch.isin(pairs, known) & torch.isin(found.query, found.query[right])
                if rivals.any():
                    lessons.append((_keep(found, right | rivals), right[right | rivals]))
                    if (budget := budget - len(lessons[-1][0].rule)) < 0:
                        break
        return lessons


def _profile(degrees: Tensor) -> Tensor:
    return torch.cat([degrees.log1p() / 2, degrees.clamp(max=1)], 1)


def _keep(found: Candidates, kept: Tensor) -> Candidates:
    counts = found.starts.diff(append=torch.tensor([len(found.rule)]))
    matches, counts = kept.repeat_interleave(counts), counts[kept]
    return found._replace(
        query=found.query[kept],
        answer=found.answer[kept],
        starts=counts.cumsum(0) - counts,
        features=found.features[kept],
        rule=found.rule[matches],
        strength=found.strength[:, matches],
    )
