"""The seven classic tasks beside their twins in LTNtorch: quality, lines and step time.

    python -m benchmarks.ltn_tasks [--seeds 10] [--first-seed 0] [--steps N] [--task NAME]

Twins share the data, the model with its starting weights, the batches and the optimiser. LTNtorch
runs with the stable product operators that its tutorials use. A step is a whole one, from drawing
the batch to the update, in CPU time on one thread. Lines are those of the function that states the
rules, without blank lines and docstrings; LTNtorch's shared operators are not counted against it.
"""

from __future__ import annotations

import argparse
import inspect
import statistics
import time
from collections.abc import Callable
from typing import Any

import ltn
import torch
from ltn import Constant, Predicate, Variable, diag, fuzzy_ops
from torch import Tensor, nn

from examples.ltn_tasks import tasks, theories
from examples.ltn_tasks.__main__ import NAMES, loss_under
from examples.puzzles.options import positive

Loss = Callable[..., Any]

Not = ltn.Connective(fuzzy_ops.NotStandard())
And = ltn.Connective(fuzzy_ops.AndProd())
Implies = ltn.Connective(fuzzy_ops.ImpliesReichenbach())
Iff = ltn.Connective(fuzzy_ops.Equiv(fuzzy_ops.AndProd(), fuzzy_ops.ImpliesReichenbach()))
Forall = ltn.Quantifier(fuzzy_ops.AggregPMeanError(p=2), quantifier="f")
Exists = ltn.Quantifier(fuzzy_ops.AggregPMean(p=2), quantifier="e")
All = fuzzy_ops.SatAgg()


def binary(network: nn.Module) -> Loss:
    benign = Predicate(nn.Sequential(network, nn.Sigmoid()))

    def loss(positive: Tensor, negative: Tensor) -> Any:
        x, y = Variable("x", positive), Variable("y", negative)
        return 1 - All(Forall(x, benign(x)), Forall(y, Not(benign(y))))

    return loss


def multi_class(network: nn.Module) -> Loss:
    label = Predicate(func=lambda x, y: network(x).softmax(1).gather(1, y))

    def loss(x: Any, y: Any) -> Any:
        x, y = diag(Variable("x", x), Variable("y", y))
        return 1 - Forall([x, y], label(x, y)).value

    return loss


def multi_label(network: nn.Module) -> Loss:
    label = Predicate(func=lambda x, y: network(x).sigmoid().gather(1, y.view(-1, 1)))
    even, odd, low, high = (Constant(torch.tensor([k])) for k in range(4))

    def loss(x: Any, parity: Any, size: Any) -> Any:
        x, parity, size = diag(Variable("x", x), Variable("p", parity), Variable("s", size))
        return 1 - All(
            Forall([x, parity, size], And(label(x, parity), label(x, size))),
            Forall(x, Not(And(label(x, even), label(x, odd)))),
            Forall(x, Not(And(label(x, low), label(x, high)))),
        )

    return loss


def addition(network: nn.Module) -> Loss:
    digit = Predicate(func=lambda x, d: network(x).softmax(1).gather(1, d))
    a, b = Variable("a", torch.arange(10)), Variable("b", torch.arange(10))

    def loss(x: Any, y: Any, total: Any) -> Any:
        x, y, total = diag(Variable("x", x), Variable("y", y), Variable("total", total))
        both = And(digit(x, a), digit(y, b))
        some = Exists([a, b], both, [a, b, total], lambda a, b, n: a.value + b.value == n.value)
        return 1 - Forall([x, y, total], some).value

    return loss


def regression(network: nn.Module) -> Loss:
    f = ltn.Function(network)
    equal = Predicate(func=lambda a, b: (-(a - b).norm(dim=1)).exp())

    def loss(x: Any, y: Any) -> Any:
        x, y = diag(Variable("x", x), Variable("y", y))
        return 1 - Forall([x, y], equal(f(x), y)).value

    return loss


def clustering(network: nn.Module) -> Loss:
    cluster = Predicate(func=lambda x, c: network(x).softmax(1).gather(1, c))
    c = Variable("c", torch.arange(4))

    def loss(x: Any, y: Any, near: Tensor, far: Tensor) -> Any:
        x, y = Variable("x", x), Variable("y", y)
        same, apart = Iff(cluster(x, c), cluster(y, c)), Not(And(cluster(x, c), cluster(y, c)))
        return 1 - fuzzy_ops.SatAgg(fuzzy_ops.AggregPMeanError(p=4))(
            Forall(x, Exists(c, cluster(x, c), p=4), p=4),
            Forall(c, Exists(x, cluster(x, c), p=4), p=4),
            Forall([c, x, y], same, [x, y], lambda x, y: near.flatten(), p=4),
            Forall([c, x, y], apart, [x, y], lambda x, y: far.flatten(), p=4),
        )

    return loss


def smokers(model: Any) -> Loss:
    def learned(network: nn.Module) -> Any:
        return Predicate(func=lambda *who: network(*[model.Person(p[:, 0]) for p in who]).sigmoid())

    def known(table: Tensor) -> Any:
        return Predicate(func=lambda *who: table[tuple(p[:, 0] for p in who)].float())

    smokes, cancer, friends = map(learned, (model.smokes, model.cancer, model.friends))
    x, y = (Variable(name, torch.arange(model.Person.num_embeddings)) for name in "xy")

    def loss(known_friends: Any, known_smoker: Any, examined: Any, diagnosed: Any) -> Any:
        return 1 - All(
            Forall([x, y], Iff(friends(x, y), known(known_friends)(x, y))),
            Forall(x, Iff(smokes(x), known(known_smoker)(x))),
            Forall(x, Iff(cancer(x), known(diagnosed)(x)), [x], lambda x: examined),
            Forall(x, Not(friends(x, x))),
            Forall([x, y], Implies(friends(x, y), friends(y, x))),
            Forall(x, Exists(y, friends(x, y))),
            Forall([x, y], Implies(And(friends(x, y), smokes(x)), smokes(y))),
            Forall(x, Iff(smokes(x), cancer(x))),
        )

    return loss


TWINS: dict[str, Callable[[Any], Loss]] = {
    twin.__name__: twin
    for twin in (binary, multi_class, multi_label, addition, regression, clustering, smokers)
}


def lines(function: Callable[..., object]) -> int:
    """Lines of code, without the blank ones and the docstring."""
    written = [line for line in inspect.getsource(function).splitlines() if line.strip()]
    return len(written) - len((function.__doc__ or "").splitlines())


def run(name: str, seed: int, steps: int | None, *, peer: bool) -> tuple[float, float]:
    """One training's quality, and the CPU seconds of its mean step, planning included."""
    torch.manual_seed(seed)
    task: tasks.Task = getattr(tasks, name)()
    loss = TWINS[name](task.model) if peer else loss_under(getattr(theories, name)(task.model))
    start = time.process_time()
    tasks.train(task, loss, steps)
    seconds = (time.process_time() - start) / (steps or task.steps)
    return task.score(), seconds


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="The seven classic tasks beside LTNtorch.")
    parser.add_argument("--seeds", type=positive, default=10)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--steps", type=positive, help="instead of each task's own number")
    parser.add_argument("--task", choices=NAMES, nargs="+", default=NAMES)
    options = parser.parse_args(arguments)
    torch.set_num_threads(1)
    print(
        f"{'iltn / LTNtorch':16}{'mean quality':>17}{'difference':>19}{'lines':>9}{'ms a step':>15}"
    )
    for name in options.task:
        seeds = range(options.first_seed, options.first_seed + options.seeds)
        runs = [[run(name, s, options.steps, peer=peer) for peer in (False, True)] for s in seeds]
        quality, seconds = torch.tensor(runs).unbind(2)
        gaps = (quality[:, 0] - quality[:, 1]).tolist()
        error = statistics.stdev(gaps) / len(gaps) ** 0.5 if len(gaps) > 1 else float("nan")
        print(
            f"{name:16}{'{:.4f} / {:.4f}'.format(*quality.mean(0)):>17}"
            f"{statistics.mean(gaps):+10.4f} ± {error:.4f}"
            f"{lines(getattr(theories, name)):4} / {lines(TWINS[name]):2}"
            f"{'{:.2f} / {:.2f}'.format(*1e3 * seconds.quantile(0.5, 0)):>15}",
            flush=True,
        )


if __name__ == "__main__":
    main()
