"""Fit the learned costs of soft rules to example worlds."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..exact import Exact, TooWideError
from ..ground.batch import Beliefs
from ..ground.givens import Given
from ..logic import KnowledgeBase, LearnedCost
from .chance import Floats
from .progress import progress_bar
from .pseudo_likelihood import PseudoLikelihood
from .worlds import Worlds, checked_worlds, impossible

Method = Literal["exact", "pseudo"]


class Fit(NamedTuple):
    """What :func:`fit_weights` did."""

    method: Method
    """Which likelihood it maximised."""
    costs: dict[str, float]
    """The learned costs, by the name of their rule."""


def fit_weights(
    kb: KnowledgeBase,
    worlds: Any,
    given: Given | Sequence[Given] | None = None,
    *,
    logits: Beliefs | Sequence[Beliefs] | None = None,
    method: Method | None = None,
    prior: float = 10.0,
    progress: bool = True,
) -> Fit:
    """Set the ``[learned soft]`` costs of ``kb`` to those under which the worlds are likeliest.

    >>> import iltn
    >>> kb = iltn.parse("wet [learned soft=1]: forall day: ~rain(day)")
    >>> fit = fit_weights(kb, torch.arange(1000).view(100, 10) < 100)
    >>> fit.method, round(fit.costs["wet"], 2)  # the odds are 1 to 9
    ('exact', 2.2)

    Args:
        kb: The rules. Its other costs and its hard rules take part, and stay as they are.
        worlds: Answers ``[N, ...]``, as ``solve`` gives them: Booleans, or indices for a one-of
            predicate, in a dictionary if there are several predicates. Worlds of different sizes
            go in a list, and ``given`` and ``logits`` may then be lists too.
        given: The facts that the worlds depend on, for all of them or ``[N, ...]``.
        logits: What is believed of each atom before the rules, likewise. The default is 0.
        method: ``"exact"`` is the likelihood, through :class:`~iltn.Exact`. ``"pseudo"`` is that
            of each variable given all the others, which needs no compilation but more data. The
            default is exact where the rules compile.
        prior: The standard deviation, in nats, of a normal prior around each cost's present value.
            It keeps the cost of a rule that no world breaks finite.
        progress: Whether long work shows a bar on stderr.
    """
    if method not in (None, "exact", "pseudo"):
        raise ValueError(f"method is 'exact', 'pseudo' or None, got {method!r}")
    if not 0 < prior < math.inf:
        raise ValueError(f"prior is a standard deviation, positive and finite; got {prior!r}")
    learned = {name: cost for name, cost in kb.costs.items() if isinstance(cost, LearnedCost)}
    if not learned:
        raise ValueError("no rule has a cost to learn; write one as `name [learned soft=1]: ...`")
    parts = checked_worlds(kb, worlds, given, logits)
    # Several rules may share one cost.
    places = {cost: place for place, cost in enumerate(dict.fromkeys(learned.values()))}
    parameters = [cost.cost for cost in places]
    objective: _Likelihood | PseudoLikelihood | None = None
    start = fitted = _values(parameters)
    trainable = [parameter.requires_grad for parameter in parameters]
    try:
        with torch.inference_mode(False), torch.enable_grad():
            if method != "pseudo":
                try:
                    objective = _Likelihood(kb, parts, parameters, progress)
                except TooWideError:
                    if method == "exact":
                        raise
            if objective is None:
                by_rule = {name: places[cost] for name, cost in learned.items()}
                objective = PseudoLikelihood(kb, parts, by_rule, progress)
            fitted = _minimise(objective, start, prior, progress)
    finally:
        _assign(parameters, fitted)
        for parameter, flag in zip(parameters, trainable, strict=True):
            parameter.requires_grad_(flag)
    costs = {name: cost().item() for name, cost in learned.items()}
    return Fit("exact" if isinstance(objective, _Likelihood) else "pseudo", costs)


class _Likelihood:
    """Minus the log-likelihood, up to a constant.

    It is the costs times how often the worlds break each rule, plus each world's log-normaliser.
    So the worlds are read once, and those that share their facts share one normaliser.
    """

    def __init__(
        self, kb: KnowledgeBase, parts: list[Worlds], parameters: Sequence[Tensor], progress: bool
    ) -> None:
        self._exact, self._parameters = Exact(kb, progress=progress), parameters
        self._parts: list[tuple[Worlds, int]] = []
        self._broken = np.zeros(len(parameters))
        for parameter in parameters:
            parameter.requires_grad_()
        for part in parts:
            distribution = self._exact(part.logits, part.given)
            log_probs = distribution.log_prob(part.truths)
            if not log_probs.isfinite().all():
                raise impossible(kb, part, int((~log_probs.isfinite()).flatten().nonzero()[0]))
            self._broken -= self._gradient((log_probs + distribution.log_satisfaction).sum())
            self._parts.append((part, log_probs.numel()))
        #: A guess at the second derivative in each cost.
        self.curvature = np.abs(self._broken) + sum(count for _, count in self._parts)

    def __call__(self, costs: Floats) -> tuple[float, Floats]:
        _assign(self._parameters, costs)
        rounded = _values(self._parameters)
        value, gradient = float(self._broken @ rounded), self._broken.copy()
        for part, count in self._parts:
            total = self._exact(part.logits, part.given).log_satisfaction.mean() * count
            value, gradient = value + total.item(), gradient + self._gradient(total)
        return value + gradient @ (costs - rounded), gradient

    def _gradient(self, value: Tensor) -> Floats:
        if not value.requires_grad:
            return np.zeros(len(self._parameters))
        return _values(torch.autograd.grad(value, self._parameters, materialize_grads=True))


def _minimise(
    objective: _Likelihood | PseudoLikelihood, start: Floats, prior: float, progress: bool
) -> Floats:
    from scipy.optimize import minimize

    # One rule may have a million times the instances of another, so each cost gets its own unit.
    unit = (objective.curvature + prior**-2) ** -0.5
    with progress_bar("fitting costs", None, progress) as bar:

        def penalised(steps: Floats) -> tuple[float, Floats]:
            value, gradient = objective(start + (shift := steps * unit))
            bar.update()
            return value + shift @ shift / prior**2 / 2, (gradient + shift / prior**2) * unit

        options = {"maxcor": 50, "maxiter": 2000, "ftol": 1e-13, "gtol": 1e-4}
        found = minimize(penalised, 0 * start, jac=True, method="L-BFGS-B", options=options)
    return np.asarray(start + found.x * unit)


def _values(scalars: Sequence[Tensor]) -> Floats:
    return np.array(torch.stack([*scalars]).tolist())


@torch.no_grad()
def _assign(parameters: Sequence[Tensor], values: Floats) -> None:
    for parameter, value in zip(parameters, values.tolist(), strict=True):
        parameter.fill_(value)
