"""Each task's data, model and score. Nothing here knows of logic."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from sklearn import datasets
from sklearn.metrics import adjusted_rand_score, r2_score
from torch import Tensor, nn

import iltn

Batch = dict[str, Tensor]
Table = tuple[Tensor, Tensor]


class Task(NamedTuple):
    """A model, a source of batches for it, and its quality on held-out data."""

    model: nn.Module
    batch: Callable[[], Batch]
    measure: str
    score: Callable[[], float]
    steps: int = 300
    rate: float = 0.01


def train(task: Task, loss_of: Callable[..., Tensor], steps: int | None = None) -> None:
    """Fit the task's model. ``loss_of`` takes a batch as keywords."""
    optimiser = torch.optim.Adam(task.model.parameters(), task.rate, fused=True)
    for _ in range(steps or task.steps):
        optimiser.zero_grad()
        loss_of(**task.batch()).backward()
        optimiser.step()


def binary(table: Table | None = None) -> Task:
    """Tell benign tumours from malignant ones."""
    (x, y), test = _split(table or _bundled(datasets.load_breast_cancer))
    network = _perceptron(x.shape[1], 1)
    positive, negative = x[y == 1], x[y == 0]

    def batch() -> Batch:
        return {"positive": positive[_some(positive)], "negative": negative[_some(negative)]}

    return Task(
        network,
        batch,
        "accuracy",
        lambda: _share((network(test[0])[:, 0] > 0) == test[1]),
        100,
        0.003,
    )


def multi_class(table: Table | None = None) -> Task:
    """Read 8 by 8 digits."""
    (x, y), test = _split(table := table or _bundled(datasets.load_digits))
    network = _perceptron(x.shape[1], int(table[1].max()) + 1)
    return Task(network, _rows(x=x, y=y.long()), "accuracy", _accuracy(network, test))


def multi_label(table: Table | None = None) -> Task:
    """Say of a digit whether it is even or odd, and low or high."""
    (x, y), (test_x, test_y) = _split(table or _bundled(datasets.load_digits))
    network = _perceptron(x.shape[1], 4)
    true = torch.stack([test_y % 2 == 0, test_y % 2 == 1, test_y < 5, test_y >= 5], 1)
    batch = _rows(x=x, parity=y.long() % 2, size=2 + (y >= 5).long())
    return Task(
        network, batch, "exact match", lambda: _share(((network(test_x) > 0) == true).all(1))
    )


def addition(table: Table | None = None) -> Task:
    """Learn digits from the sums of pairs."""
    (x, y), test = _split(table or _bundled(datasets.load_digits))
    network, half = _perceptron(x.shape[1], 10), len(x) // 2
    first, second = slice(half), slice(half, 2 * half)
    batch = _rows(x=x[first], y=x[second], total=(y[first] + y[second]).long())
    return Task(network, batch, "digit accuracy", _accuracy(network, test))


def regression(table: Table | None = None) -> Task:
    """Predict how far diabetes progresses in a year."""
    (x, y), (test_x, test_y) = _split(table or _bundled(datasets.load_diabetes))
    network, mean, spread = _perceptron(x.shape[1], 1), y.mean(), y.std()

    def score() -> float:
        return float(r2_score(test_y, network(test_x).detach() * spread + mean))

    return Task(network, _rows(x=x, y=(y[:, None] - mean) / spread), "R2", score, 100, 0.003)


def clustering(table: Table | None = None) -> Task:
    """Group points, knowing only which are near and which are far."""
    if table is None:
        blobs = torch.arange(200) % 4
        table = torch.stack([blobs % 2, blobs // 2], 1) + 0.17 * torch.randn(200, 2), blobs
    (x, _), (test_x, test_y) = _split(table)
    network = _perceptron(x.shape[1], int(table[1].max()) + 1)
    near, far = torch.pdist(x[:1000]).quantile(torch.tensor([0.1, 0.5]))

    def batch() -> Batch:
        points = x[_some(x)]
        distance = torch.cdist(points, points)
        return {"x": points, "y": points, "near": distance < near, "far": distance > far}

    def score() -> float:
        return float(adjusted_rand_score(test_y, network(test_x).argmax(1)))

    return Task(network, batch, "adjusted Rand index", score)


class Society(nn.Module):
    """People as embeddings, and three predicates over them that give logits."""

    def __init__(self, people: int, width: int = 8) -> None:
        super().__init__()
        self.Person = nn.Embedding(people, width)
        self.smokes, self.cancer, self.friends = (
            iltn.MLP(arity, width, [16]) for arity in (1, 1, 2)
        )


def smokers(people: int = 32) -> Task:
    """Infer who has cancer among those not examined, from who smokes and who is whose friend."""
    smokes = torch.rand(people) < 0.4
    cancer = smokes ^ (torch.rand(people) < 0.1)
    friends = (torch.rand(people, people) < 0.02 + 0.2 * (smokes[:, None] == smokes)).triu(1)
    examined, model = torch.arange(people) < people // 2, Society(people)
    facts = {
        "known_friends": friends | friends.T,
        "known_smoker": smokes,
        "examined": examined,
        "diagnosed": cancer & examined,
    }

    def score() -> float:
        return _share(((model.cancer(model.Person.weight) > 0) == cancer)[~examined])

    return Task(model, lambda: facts, "accuracy", score)


def _bundled(load: Callable[..., Any]) -> Table:
    x, y = load(return_X_y=True)
    return torch.tensor(x).float(), torch.tensor(y).float()


def _split(table: Table) -> tuple[Table, Table]:
    """Three quarters to train on and one to test, standardised by the first."""
    x, y = table
    training, test = torch.randperm(len(x)).tensor_split([3 * len(x) // 4])
    spread = x[training].std(0)
    x = (x - x[training].mean(0)) / spread.masked_fill(spread == 0, 1)
    return (x[training], y[training]), (x[test], y[test])


def _perceptron(inputs: int, outputs: int) -> nn.Module:
    layers = nn.Linear(inputs, 32), nn.ELU(), nn.Linear(32, 32), nn.ELU(), nn.Linear(32, outputs)
    return nn.Sequential(*layers)


def _some(rows: Tensor) -> Tensor:
    return torch.randint(len(rows), (64,))


def _rows(**columns: Tensor) -> Callable[[], Batch]:
    def batch() -> Batch:
        chosen = _some(columns["x"])
        return {name: column[chosen] for name, column in columns.items()}

    return batch


def _accuracy(network: nn.Module, test: Table) -> Callable[[], float]:
    return lambda: _share(network(test[0]).argmax(1) == test[1])


def _share(right: Tensor) -> float:
    return right.float().mean().item()
