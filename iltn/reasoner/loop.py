"""The Iterative Logic Tensor Network: refine, commit, halt."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
import torch.utils.checkpoint
from torch import Tensor, nn

from ..logic import KnowledgeBase
from ..logic.devices import full_precision
from .commit import Commit, draw_noise
from .explain import Explanation
from .frontier import Effort
from .given import Given
from .grounder import Grounder
from .halt import Halt
from .inputs import Beliefs, Inputs
from .problem import Problem
from .refine import GradientRefine, Refine
from .results import Solution, Trace
from .solving import Solver, checked_answer


class Reasoner(nn.Module):
    """A layer that moves a network's beliefs towards the rules, and can run to a checked answer.

    >>> import iltn
    >>> reasoner = Reasoner(iltn.kb.clauses([[-1, 2]]))  # the first label implies the second
    >>> reasoner.solve(torch.tensor([[2.0, -1.0], [1.0, -2.0]])).assignment
    tensor([[ True,  True],
            [False, False]])

    Every method takes ``logits``: a tensor ``[*batch, *shape]`` for the one open predicate, or a
    dictionary of them by name. They go through a softmax for a one-of predicate, and a sigmoid
    for any other. An infinite logit is a hard clue; a finite one is evidence that the rules may
    overrule. ``given`` grounds the other symbols, as keywords do for a knowledge base.

    Args:
        kb: The rules.
        refine: A stage like :class:`Refine`.
        commit: A stage like :class:`Commit`.
        halt: A stage like :class:`Halt`.
    """

    def __init__(
        self,
        kb: KnowledgeBase,
        *,
        refine: nn.Module | None = None,
        commit: Commit | None = None,
        halt: nn.Module | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(kb, KnowledgeBase):
            raise TypeError(f"expected a KnowledgeBase, such as iltn.parse(text), got {kb!r:.60}")
        self.kb = kb
        self.refine = Refine() if refine is None else refine
        self.commit = Commit() if commit is None else commit
        self.halt = Halt() if halt is None else halt
        self._grounder = Grounder(kb)

    @classmethod
    def paper(cls, kb: KnowledgeBase) -> Reasoner:
        """The paper's exact recipe: Łukasiewicz logic, and three gradient steps at rate 0.1.

        The rest of it is the defaults of :func:`linear_schedule` (temperature 1.0 to 0.1),
        :func:`sample_horizons` (5 to 20) and :func:`trace_loss` (discount 0.98).
        """
        return cls(
            kb.with_semantics("lukasiewicz"),
            refine=GradientRefine(steps=3, rate=0.1),
            commit=Commit(mix=0.5, temperature=1.0, base="previous"),
        )

    def with_rules(self, rules: KnowledgeBase) -> Reasoner:
        """A reasoner with more rules, that shares this one's stages and what they have learned."""
        more = type(self)(self.kb + rules, refine=self.refine, commit=self.commit, halt=self.halt)
        return more.train(self.training)

    def forward(
        self,
        logits: Beliefs,
        steps: int = 10,
        given: Given | Problem | None = None,
        *,
        checkpoint: bool = False,
        first_order: bool = False,
        generator: torch.Generator | None = None,
    ) -> Trace:
        """Take differentiable steps, and return the beliefs after each.

        In training mode every sample takes every step, with Gumbel noise. In evaluation mode
        there is no noise, and a sample that has halted keeps its beliefs.

        Args:
            logits: The beliefs to start from.
            steps: How many steps to take.
            given: Known facts, or what :meth:`ground` made of them.
            checkpoint: Keep only the beliefs between steps, and recompute the rest in the
                backward pass. The gradients are the same.
            first_order: Treat the rules' messages as constants in all steps but the last.
            generator: The source of the noise.
        """
        if steps < 1:
            raise ValueError(f"steps must be at least 1, got {steps}")
        inputs, beliefs, problem = self._begin(logits, given)
        inputs.refuse_nan(self.kb)
        beliefs, emptied = problem.layout.sanitise(beliefs)
        beliefs = problem.normalise(beliefs)
        with full_precision(beliefs.device):
            problem = problem.settled_at(beliefs)
        checkpoint = checkpoint and torch.is_grad_enabled()
        running = torch.ones_like(beliefs[0], dtype=torch.bool)
        history, halts = [beliefs], []
        for step in range(1, steps + 1):
            now = replace(
                problem, first_order=first_order and step < steps, checkpointed=checkpoint
            )
            # Drawn out here, so that recomputing a step sees the same noise.
            noise = draw_noise(problem.layout, beliefs, generator) if self.training else None
            if checkpoint:
                after = torch.utils.checkpoint.checkpoint(
                    self._advance, beliefs, noise, now, use_reentrant=False
                )
            else:
                after = self._advance(beliefs, noise, now)
            if not self.training:
                halts.append(self.halt(after, beliefs, problem))
                after, running = torch.where(running, after, beliefs), running & (halts[-1] <= 0)
            history.append(beliefs := after)
        halt_logits = self._halts_along(history, problem) if self.training else torch.stack(halts)
        taken = 1 + (halt_logits[:-1] <= 0).cumprod(0).sum(0)
        emptied = self._tied_to_parameters(emptied)
        trace = problem.layout.unpack((torch.stack(history[1:]) + emptied).to(inputs.dtype))
        return Trace(
            inputs.restore(trace, 1),
            inputs.unflatten(self._tied_to_parameters(halt_logits), 1),
            inputs.unflatten(taken),
        )

    def _tied_to_parameters(self, values: Tensor) -> Tensor:
        """DDP waits for a gradient of every parameter, so each gets one of zero from any loss."""
        if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
            return values
        parts = self.refine, self.commit, self.halt, self.kb.learned_weights
        return sum((p.flatten()[:0].sum() for part in parts for p in part.parameters()), values)

    def _halts_along(self, history: list[Tensor], problem: Problem) -> Tensor:
        """In training no step waits for the head, so the default one takes them all at once."""
        if type(self.halt) is Halt:
            return self.halt.along(history, problem)
        pairs = itertools.pairwise(history)
        return torch.stack([self.halt(after, before, problem) for before, after in pairs])

    def _advance(self, beliefs: Tensor, noise: Tensor | None, problem: Problem) -> Tensor:
        with full_precision(beliefs.device):
            refined = self.refine(beliefs, problem)
            return self.commit(refined, beliefs, noise, problem)  # type: ignore[no-any-return]

    def step(
        self,
        logits: Beliefs,
        given: Given | Problem | None = None,
        *,
        generator: torch.Generator | None = None,
    ) -> Any:
        """One step of :meth:`forward`, from logits to logits. It is noisy only with a generator."""
        inputs, beliefs, problem = self._begin(logits, given)
        beliefs, emptied = problem.layout.sanitise(beliefs)
        noise = None if generator is None else draw_noise(problem.layout, beliefs, generator)
        after = self._advance(
            problem.normalise(beliefs), noise, problem
        ) + self._tied_to_parameters(emptied)
        return inputs.restore(problem.layout.unpack(after.to(inputs.dtype)))

    def ground(self, logits: Beliefs, given: Given | None = None) -> Problem:
        """Ground the rules once, to pass as ``given`` to later steps on logits of this shape.

        Grounding reads the facts on the host, so a compiled step with facts needs this.
        """
        return self._begin(logits, given)[2]

    @torch.no_grad()
    def solve(
        self,
        logits: Beliefs,
        given: Given | None = None,
        *,
        budget: int = Effort.budget,
        patience: int = Effort.patience,
        search: bool = True,
        guess: bool = True,
        seed: int = 0,
        progress: Callable[[int], object] | None = None,
    ) -> Solution:
        """Find, for each sample, the valid answer that its logits make most probable.

        It refines until nothing more follows, commits a confident atom, and retracts that on a
        contradiction. Given truths count as true above 0.5.

        Args:
            logits: Hard clues and evidence.
            given: Known facts.
            budget: The most steps that one sample may take.
            patience: How many steps to look for a better answer after the last one found.
            search: Whether guesses may be retracted. Without, each sample gets one attempt.
            guess: Whether to commit at all. Without, it is deduction alone.
            seed: Of the noise that breaks ties between guesses.
            progress: Called with the number of samples that have just finished.
        """
        inputs = self._inputs(logits, given)
        inputs.refuse_nan(self.kb)
        with full_precision(inputs.device):
            return self._solver(Effort(budget, patience, search, guess), seed).solve(
                inputs, progress
            )

    @torch.no_grad()
    def explain(
        self, logits: Beliefs, given: Given | None = None, sample: int = 0, **options: Any
    ) -> Explanation:
        """Solve one sample, and say which rule decided which atom when, and what was guessed.

        ``options`` are ``budget``, ``patience``, ``search``, ``guess`` and ``seed``, as for
        :meth:`solve`.
        """
        inputs = self._inputs(logits, given)
        inputs.refuse_nan(self.kb)
        seed = options.pop("seed", 0)
        with full_precision(inputs.device):
            return self._solver(Effort(**options), seed).explain(inputs, sample)

    @torch.no_grad()
    def decode(self, logits: Beliefs, given: Given | None = None) -> tuple[Any, Tensor]:
        """Each variable's likeliest value, with no reasoning, and whether that obeys the rules."""
        inputs = self._inputs(logits, given)
        inputs.refuse_nan(self.kb)
        assignment, valid = checked_answer(self._grounder, inputs, inputs.logits())
        return inputs.restore(assignment), inputs.unflatten(valid)

    def _inputs(self, logits: Beliefs, given: Given | None) -> Inputs:
        if not self._grounder.is_for(self.kb):
            self._grounder = Grounder(self.kb)
        return Inputs(logits, given or {}, self._grounder.predicates, self._grounder.ranks)

    def _begin(
        self, logits: Beliefs, given: Given | Problem | None
    ) -> tuple[Inputs, Tensor, Problem]:
        inputs = self._inputs(
            logits, given.given.everything if isinstance(given, Problem) else given
        )
        beliefs = inputs.logits()
        if not isinstance(given, Problem):
            return (
                inputs,
                beliefs,
                self._grounder(inputs.layout, inputs.given, beliefs, "steps"),
            )
        if (given.layout.atoms, given.facts.shape[1]) != beliefs.shape:
            raise ValueError("these logits are not of the shape that the problem was grounded for")
        return inputs, beliefs, given

    def _solver(self, effort: Effort, seed: int) -> Solver:
        # A commit stage of the user's own may be for training alone.
        commit = self.commit if hasattr(self.commit, "rank") else Commit()
        return Solver(self._grounder, self.refine, commit, effort, seed)
