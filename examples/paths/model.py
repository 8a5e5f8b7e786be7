"""One network, and the ways to join it to the rules of a path."""

from __future__ import annotations

from typing import Literal

import networkx as nx
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

import iltn

from .data import EDGES, NODES, Problems, edges_along, members

PATH = """
    ends: forall v: end(v) <-> exactly 1 e where touches(v, e): uses(e)
    one_piece: exactly 2 v: exactly 1 e where touches(v, e): uses(e)
    no_fork: forall v: at most 2 e where touches(v, e): uses(e)
    no_cycle: forall c: exists e where lies_on(c, e): ~uses(e)
"""
PRESENT = "present: forall e: removed(e) -> ~uses(e)"
WIDTH, FUZZY_WEIGHT, LAYER_STEPS = 256, 1.0, 4

Use = Literal["plain", "loss", "layer", "exact"]


class Rules:
    """The edges in use form one simple path between the ends, and perhaps none is removed."""

    def __init__(self, forbid_removed: bool) -> None:
        self.kb = iltn.parse(PATH + PRESENT * forbid_removed)
        self.exact, self.reasoner = iltn.Exact(self.kb), iltn.Reasoner(self.kb)
        cycles = [edges_along([*cycle, cycle[0]]) for cycle in nx.simple_cycles(nx.Graph(EDGES))]
        self._grid = {"touches": members(EDGES, NODES).T, "lies_on": members(cycles, len(EDGES))}
        self._forbid_removed = forbid_removed

    def given(self, problems: Problems) -> dict[str, Tensor]:
        removed = {"removed": problems.removed} if self._forbid_removed else {}
        return self._grid | removed | {"end": problems.ends}


class Model(nn.Module):
    """A perceptron from a problem to a logit for each edge."""

    def __init__(self, rules: Rules, use: Use) -> None:
        super().__init__()
        self.rules, self.use = rules, use
        self.network = nn.Sequential(
            nn.Linear(len(EDGES) + NODES, WIDTH),
            nn.GELU(),
            nn.Dropout(0.2),
            nn.Linear(WIDTH, WIDTH),
            nn.GELU(),
            nn.Dropout(0.2),
            nn.Linear(WIDTH, len(EDGES)),
        )

    def forward(self, problems: Problems) -> Tensor:
        logits: Tensor = self.network(torch.cat([problems.removed, 3 * problems.ends], 1).float())
        return logits

    def loss(self, problems: Problems) -> Tensor:
        rules, logits, given = self.rules, self(problems), self.rules.given(problems)
        if self.use == "exact":
            log_probs: Tensor = rules.exact(logits, given).log_prob(problems.path)
            return -log_probs.mean()
        if self.use == "layer":
            return iltn.trace_loss(rules.reasoner(logits, LAYER_STEPS, given=given), problems.path)
        loss = binary_cross_entropy_with_logits(logits, problems.path.float())
        if self.use == "loss":
            loss = loss + FUZZY_WEIGHT * rules.kb(uses=iltn.Logits(logits), **given).loss.mean()
        return loss

    @torch.no_grad()
    def predict(self, problems: Problems) -> Tensor:
        """The edges ``[N, 24]`` of each path."""
        rules, logits, given = self.rules, self(problems), self.rules.given(problems)
        if self.use == "layer":
            logits = rules.reasoner(logits, LAYER_STEPS, given=given).logits[-1]
        path: Tensor = rules.exact(logits, given).mode if self.use == "exact" else logits > 0
        return path
