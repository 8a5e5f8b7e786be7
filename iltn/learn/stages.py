"""Training a reasoner's stages on solved examples."""

from __future__ import annotations

import math
import time
from collections import deque
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from ..ground.batch import Batch, Beliefs
from ..ground.givens import Given
from ..ground.grounder import Grounder
from ..logic.devices import tensor_on
from ..reasoner import Problem, Reasoner, Trace, halting_loss, trace_loss
from ..reasoner.losses import Targets
from ..reasoner.runs import Run
from .lessons import Cohort, Lessons
from .progress import progress_bar

#: Gradients flow back through this many steps. An example then goes on from where it is.
_STEPS = 8
#: Successive updates come from this many cohorts in turn, so that they see examples of every age.
_COHORTS = 3
#: The weight of broken clauses against wrong values, for examples without evidence.
_CLAUSE_WEIGHT = 3.0
#: Muon's learning rate is this many times AdamW's.
_MUON_RATE = 4.0


class Training(NamedTuple):
    """What :func:`fit_reasoner` did."""

    updates: int
    """How many times it changed the weights."""
    seconds: float
    """How long it took."""
    teaching: float
    """The share of the examples that had something to teach."""
    solved: float
    """The share of its latest attempts at those that succeeded within the horizon."""
    propagated: bool
    """False if propagation finished nearly every example, and so was cut short in training."""


def fit_reasoner(
    reasoner: Reasoner,
    logits: Beliefs,
    answers: Targets,
    given: Given | None = None,
    *,
    seconds: float = 600.0,
    updates: int | None = None,
    batch_size: int = 16,
    horizon: int = 48,
    learning_rate: float = 0.005,
    seed: int = 0,
    progress: bool = True,
) -> Training:
    """Train a reasoner's stages and its halting head, in place, on problems with answers.

    It passes over the examples that propagation finishes. The others run until they are solved or
    reach the horizon, with an update every eight steps, so memory does not grow with the horizon.
    If all logits are zero, it reveals a little of each answer, and also rewards any valid one.

    Args:
        reasoner: Usually one with a :class:`~iltn.LearnedRefine`.
        logits: The problems ``[N, ...]``, as for the reasoner. They get no gradient.
        answers: As for :func:`~iltn.trace_loss`. A target of -100 is unknown.
        given: Known facts, shared or for each example.
        seconds: The wall time to spend. The learning rate falls to zero as it runs out.
        updates: Stop after so many, if time allows. The same seed then gives the same weights.
        batch_size: About how many examples make an update.
        horizon: After how many steps an attempt is given up.
        learning_rate: AdamW's, at its peak. The step's matrices use Muon, at four times that.
        seed: Of the order of the examples, and of the noise.
        progress: Whether to show a progress bar on stderr.
    """
    began = time.perf_counter()
    for name, value in [
        ("seconds", seconds),
        ("updates", 1 if updates is None else updates),
        ("batch_size", batch_size),
        ("horizon", horizon),
        ("learning_rate", learning_rate),
    ]:
        if not 0 < value < math.inf:
            raise ValueError(f"{name} must be positive and finite, got {value}")
    stages = torch.nn.ModuleList([reasoner.refine, reasoner.commit, reasoner.halt])
    parameters = [parameter for parameter in stages.parameters() if parameter.requires_grad]
    if not parameters:
        raise ValueError("the reasoner's stages have no parameter that requires a gradient")
    run = Run(Grounder(reasoner.kb), reasoner.refine, reasoner.commit, reasoner.halt, _STEPS)
    batch = run.grounder.batch(logits, given)
    batch.refuse_nan()
    generator = torch.Generator().manual_seed(seed)
    lessons = Lessons(run, batch, _by_example(batch, answers), batch_size, generator)
    trainer = _Trainer(run, lessons, batch_size, horizon, seed, batch.device)
    optimisers = _optimisers(parameters, reasoner.refine)

    done, longest, modes = 0, 0.0, [module.training for module in stages.modules()]
    stages.train()
    try:
        with progress_bar("training", updates or seconds, progress) as bar, torch.enable_grad():
            while (spent := time.perf_counter() - began) + longest < seconds and done != updates:
                share = done / updates if updates else spent / seconds
                bar.set_postfix(solved=f"{trainer.solved:.0%}", refresh=False)
                bar.update((done if updates else spent) - bar.n)
                rise, fall = 0.1 + share / 0.02, (1 - share) / 0.6
                if trainer.accumulate(parameters):
                    torch.nn.utils.clip_grad_norm_(parameters, 1.0, error_if_nonfinite=True)
                    for optimiser, rate in optimisers:
                        optimiser.param_groups[0]["lr"] = rate * learning_rate * min(rise, 1, fall)
                        optimiser.step()
                        optimiser.zero_grad()
                    done += 1
                # Stop while a slow round would still fit. The first ones are not typical.
                longest = max(time.perf_counter() - began - spent, 0.9 * longest) * (done > 1)
    finally:
        for module, mode in zip(stages.modules(), modes, strict=True):
            module.training = mode
    spent = time.perf_counter() - began
    return Training(done, spent, lessons.share, trainer.solved, lessons.propagates)


def _optimisers(
    parameters: list[torch.nn.Parameter], refine: torch.nn.Module
) -> list[tuple[torch.optim.Optimizer, float]]:
    """Each with its multiple of the learning rate. With AdamW alone, the stage often never learns
    to choose between symmetric answers."""
    matrices = {id(p) for p in refine.parameters() if p.dim() == 2 and min(p.shape) > 1}
    optimisers: list[tuple[torch.optim.Optimizer, float]] = []
    if own := [p for p in parameters if id(p) in matrices]:
        optimisers.append((torch.optim.Muon(own, weight_decay=0.01, momentum=0.9), _MUON_RATE))
    if own := [p for p in parameters if id(p) not in matrices]:
        optimisers.append((torch.optim.AdamW(own, betas=(0.9, 0.99)), 1.0))
    return optimisers


class _Trainer:
    """Keeps the cohorts that are under way."""

    def __init__(
        self, run: Run, lessons: Lessons, size: int, horizon: int, seed: int, device: torch.device
    ) -> None:
        self._run, self._lessons, self._size, self._horizon = run, lessons, size, horizon
        self._waiting: deque[Cohort] = deque()
        self._outcomes: deque[bool] = deque(maxlen=200)
        kind = device.type
        self._noise = torch.Generator(device).manual_seed(seed) if kind in ("cpu", "cuda") else None

    @property
    def solved(self) -> float:
        return sum(self._outcomes) / max(len(self._outcomes), 1)

    def accumulate(self, parameters: list[torch.nn.Parameter]) -> bool:
        """Set the gradients from about a batch of examples, or say that more must be found."""
        if sum(len(cohort.samples) for cohort in self._waiting) < _COHORTS * self._size:
            self._waiting.extend(self._lessons.draw())
        if sum(len(cohort.samples) for cohort in self._waiting) < self._size:
            return False
        count = 0
        for parameter in parameters:
            parameter.grad = None
        while count < 0.6 * self._size:
            count += len(self._waiting[0].samples)
            self._advance(self._waiting.popleft()).backward(inputs=parameters)
        return True

    def _advance(self, cohort: Cohort) -> Tensor:
        """Take a cohort's next steps, queue those who go on, and give the sum of their losses."""
        history, problem = self._run.unrolled(cohort.beliefs, cohort.problem, self._noise)
        halts = self._run.halts_along([cohort.beliefs, *history], problem)
        trace = Trace(problem.atoms.unpack(torch.stack(history)), halts, cohort.samples)
        targets = self._lessons.targets(cohort)
        # The head has weights of its own. Its loss is small so as not to set off the clipping.
        loss = trace_loss(trace, targets) / _STEPS + halting_loss(trace, targets) / 100
        if self._lessons.blank:
            loss = loss + _CLAUSE_WEIGHT * _clause_loss(history, problem)

        left = self._lessons.unfinished(
            Cohort(cohort.samples, history[-1], problem, cohort.age + _STEPS)
        )
        self._outcomes.extend([True] * (len(cohort.samples) - len(left.samples)))
        if left.age >= self._horizon:
            self._outcomes.extend([False] * len(left.samples))
        elif len(left.samples):
            self._waiting.append(left)
        return loss * len(cohort.samples)


def _clause_loss(history: list[Tensor], problem: Problem) -> Tensor:
    """The negative log-probability of the hard clauses without gates, for one step and atom.

    Where many answers are valid, cross-entropy with one of them is least for beliefs that favour
    none. This is least for beliefs that settle on any.
    """
    given = problem.grounded.truths.detach().repeat(1, len(history))
    truths = torch.cat([problem.truths(torch.cat(history, 1)), given])
    fails, loss = torch.stack([1 - truths, truths], 1).flatten(0, 1), truths.new_zeros(())
    for table in problem.program.tables:
        if table.is_hard and table.is_clauses:
            rows = table.literals[(table.literals < len(fails)).all(1)]
            literals = torch.from_numpy(rows).to(fails.device).long()
            loss = loss - (1.01 - fails[literals].prod(1)).log().sum()
    return loss / (problem.atoms.count * truths.shape[1])


def _by_example(batch: Batch, answers: Targets) -> dict[str, Tensor]:
    """The answers by predicate, with their batch axes made one."""
    if not batch.size:
        raise ValueError("there are no examples to learn from")
    if not isinstance(answers, Mapping):
        if len(batch.tensors) > 1:
            raise TypeError(f"there are logits for {', '.join(batch.tensors)}: name the answers")
        answers = dict.fromkeys(batch.tensors, answers)
    flat = {}
    for name, own in answers.items():
        tensor = tensor_on(batch.device, own).detach()
        if tensor.shape[: len(batch.shape)] != batch.shape:
            raise ValueError(
                f"the answers for {name} have shape {list(tensor.shape)}, "
                f"but the examples come as {list(batch.shape)}"
            )
        flat[name] = tensor.reshape(batch.size, *tensor.shape[len(batch.shape) :])
    return flat
