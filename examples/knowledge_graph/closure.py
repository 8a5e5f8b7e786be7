"""Horn rules in a closed world: what the reasoner derives, and what forward chaining does."""

from __future__ import annotations

import math

import torch
from torch import Tensor

import iltn

TRANSITIVE = "forall x, y, z: path(x, y) & path(y, z) -> path(x, z)"


def by_reasoner(edges: Tensor) -> Tensor:
    """The transitive closure of a Boolean relation ``[n, n]``."""
    # A fact is certain. Anything else is false unless the rules make it true.
    logits = torch.where(edges, math.inf, -1.0)
    paths: Tensor = iltn.Reasoner(iltn.parse(TRANSITIVE)).solve(logits).assignment
    return paths


def by_forward_chaining(edges: Tensor) -> Tensor:
    """The same, by applying the rule until nothing new follows."""
    paths = edges
    while not torch.equal(more := paths | (paths.float() @ paths.float() > 0), paths):
        paths = more
    return paths
