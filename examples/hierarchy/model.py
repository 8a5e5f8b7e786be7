"""The rules of a hierarchy, and a network that is trained without, with or through them."""

from __future__ import annotations

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

import iltn

from .data import Samples

Use = Literal["plain", "loss", "reasoner"]

LEAST_SUPPORT = 20  # A pattern in fewer samples than this may be chance.
RULE_WEIGHT = 0.1
STEPS = 1


def rules_of(training: Samples) -> iltn.KnowledgeBase:
    """A label implies its parents. Two more rules apply wherever no training sample breaks them."""
    labels, size = training.labels, training.labels.shape[1]
    families: dict[int | None, list[int]] = {
        None: sorted({*range(size)} - dict(training.edges).keys())
    }
    for child, parent in training.edges:
        families.setdefault(parent, []).append(child)

    some_child, rivals = [], []
    for head, children in families.items():
        counts = (labels if head is None else labels[labels[:, head]])[:, children].sum(1)
        if len(counts) >= LEAST_SUPPORT and counts.min() >= 1:
            some_child.append(
                [child + 1 for child in children] + ([] if head is None else [-head - 1])
            )
        if len(counts) >= LEAST_SUPPORT and counts.max() <= 1 < len(children):
            rivals.append(children)
    return (
        iltn.kb.hierarchy(training.edges, size, name="child_implies_parent")
        + iltn.kb.clauses(some_child, size, name="parent_has_a_child")
        + iltn.kb.exclusions(rivals, size, name="siblings_exclude")
    ).with_semantics("log")


class Model(nn.Module):
    """A perceptron with its rules. Calling it gives the loss, so that DDP sees all of a step."""

    def __init__(
        self,
        training: Samples,
        use: Use,
        dropout: float = 0.5,
        width: int = 512,
        rules: iltn.KnowledgeBase | None = None,
    ) -> None:
        super().__init__()
        self.use = use
        self.network = nn.Sequential(
            nn.Linear(training.features.shape[1], width),
            nn.ReLU(),
            nn.Dropout(dropout),
            nn.Linear(width, training.labels.shape[1]),
        )
        self.reasoner = iltn.Reasoner(rules or rules_of(training), commit=iltn.Commit(mix=0))

    def forward(self, features: Tensor, labels: Tensor) -> Tensor:
        """The mean loss of ``features [B, features]`` against ``labels [B, labels]``."""
        logits = self.network(features)
        if self.use == "reasoner":
            trace = self.reasoner(logits, STEPS)
            return iltn.trace_loss(trace, labels) + iltn.halting_loss(trace, labels)
        loss = binary_cross_entropy_with_logits(logits, labels.float())
        if self.use == "loss":
            loss = loss + RULE_WEIGHT * self.reasoner.kb(label=iltn.Logits(logits)).loss.mean()
        return loss

    @torch.no_grad()
    def beliefs(self, features: Tensor) -> Tensor:
        """Log-odds ``[B, labels]``."""
        logits: Tensor = self.network(features)
        return self.reasoner(logits, STEPS).logits[-1] if self.use == "reasoner" else logits

    @torch.no_grad()
    def answer(self, features: Tensor) -> Tensor:
        """The most probable labels ``[B, labels]`` that obey every rule."""
        labels: Tensor = self.reasoner.solve(self.network(features)).assignment
        return labels
