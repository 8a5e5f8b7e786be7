"""Samples whose labels form a hierarchy, generated ones, and how predictions are scored."""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch
from sklearn.metrics import average_precision_score
from torch import Tensor


@dataclass(frozen=True)
class Samples:
    """Features ``[N, features]``, Boolean labels ``[N, labels]``, and ``(child, parent)`` pairs."""

    features: Tensor
    labels: Tensor
    edges: list[tuple[int, int]]

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: Tensor | slice) -> Samples:
        return replace(self, features=self.features[index], labels=self.labels[index])

    def split(self, share: float) -> tuple[Samples, Samples]:
        """The rest, and a random share that is held out. It is the same in every run."""
        order = torch.randperm(len(self), generator=torch.Generator().manual_seed(0))
        held_out = max(round(share * len(self)), 1)
        return self[order[held_out:]], self[order[:held_out]]

    def exact_match(self, predicted: Tensor) -> float:
        """The share of samples of which every label is right."""
        return (predicted == self.labels).all(1).float().mean().item()

    def scaled_like(self, training: Samples) -> Samples:
        """Standardised by the training set, with its mean for a missing value (NaN)."""
        mean = training.features.nanmean(0)
        spread = (training.features - mean).square().nanmean(0).sqrt()
        # Rare flags, such as words, would become huge values.
        is_flag = ((training.features == 0) | (training.features == 1)).all(0)
        spread = spread.masked_fill(is_flag | (spread == 0), 1)
        return replace(self, features=((self.features - mean) / spread).nan_to_num())


def generate(count: int = 2400, branches: int = 3, depth: int = 3, width: int = 24) -> Samples:
    """Each sample is one path down a tree. Its features are the sum of its labels', plus noise."""
    generator = torch.Generator().manual_seed(0)
    size = sum(branches**level for level in range(1, depth + 1))
    edges = [(child, child // branches - 1) for child in range(branches, size)]
    labels = torch.zeros(count, size, dtype=torch.bool)
    labels[
        range(count), size - 1 - torch.randint(branches**depth, (count,), generator=generator)
    ] = True
    for child, parent in reversed(edges):
        labels[:, parent] |= labels[:, child]
    features = labels.float() @ torch.randn(size, width, generator=generator)
    return Samples(features + 2 * torch.randn(count, width, generator=generator), labels, edges)


def area_under_precision_recall(scores: Tensor, labels: Tensor) -> float:
    """AU(PRC): the average precision over all pairs of a sample and a label."""
    return float(average_precision_score(labels.flatten(), scores.flatten().nan_to_num()))
