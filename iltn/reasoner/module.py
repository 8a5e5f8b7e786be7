"""The reasoner as a module: its stages, its inputs and its results."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from ..ground.batch import Batch, Beliefs
from ..ground.givens import Given
from ..ground.grounder import Grounded, Grounder
from ..logic import KnowledgeBase
from ..logic.devices import full_precision, tied_to
from ..search import Conflict, Explanation, Solution
from ..search.conflict import ConflictFinder
from ..search.effort import Effort
from ..search.explain import explain
from ..search.narrow import Circuits
from ..search.solver import Solver
from .commit import Commit
from .halt import Halt
from .learned import LearnedRefine
from .loop import RefineAndCommit
from .problem import Problem, PropagatedProblem
from .refine import GradientRefine, Refine
from .replay import is_long, long_run
from .runs import Run
from .trace import Trace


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
        refine: A stage like :class:`Refine` or :class:`LearnedRefine`.
        commit: A stage like :class:`Commit`. By default a learned stage has ``Commit(mix=0)``.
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
        # Noise at each step makes a learned stage worse.
        default = Commit(mix=0) if isinstance(refine, LearnedRefine) else Commit()
        self.commit = default if commit is None else commit
        self.halt = Halt() if halt is None else halt
        self._grounder, self._circuits = Grounder(kb), Circuits()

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
        there is no noise, and a sample that has halted keeps its beliefs and costs nothing more.
        A long evaluation stores only its last step, and runs again if asked for any other.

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
        batch, beliefs, problem = self._begin(logits, given)
        batch.refuse_nan()
        start, emptied = problem.atoms.sanitise(beliefs)
        start = problem.normalise(start)
        stages = self.refine, self.commit, self.halt
        run = Run(self._grounder, *stages, steps, checkpoint, first_order)

        def restored(history: Tensor) -> Any:
            history = (history + self._tied_to_parameters(emptied)).to(batch.dtype)
            return batch.restore(problem.atoms.unpack(history), 1)

        if self.training:
            history, halts = run.train(start, problem, generator)
            after = restored(history)
        elif is_long(steps, start, problem):
            after, halts = long_run(run, start, problem, restored, list(self.parameters()))
        else:
            history, halts = run.evaluate(start, problem)
            after = restored(history)
        return Trace(
            after,
            batch.unflatten(self._tied_to_parameters(halts), 1),
            batch.unflatten(1 + (halts[:-1] <= 0).cummin(0).values.sum(0)),
        )

    def _tied_to_parameters(self, values: Tensor) -> Tensor:
        parts = self.refine, self.commit, self.halt, self.kb.learned_weights, self.kb.learned_costs
        return tied_to(parts, values)

    def step(
        self,
        logits: Beliefs,
        given: Given | Problem | None = None,
        *,
        generator: torch.Generator | None = None,
    ) -> Any:
        """The first step of :meth:`forward`, from logits to logits, noisy only with a generator."""
        batch, beliefs, problem = self._begin(logits, given)
        beliefs, emptied = problem.atoms.sanitise(beliefs)
        noise = None if generator is None else problem.atoms.gumbel(beliefs, generator)
        after, _ = RefineAndCommit(self.refine, self.commit)(
            problem.normalise(beliefs), noise, problem
        )
        after = after + self._tied_to_parameters(emptied)
        return batch.restore(problem.atoms.unpack(after.to(batch.dtype)))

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
        seconds: float | None = None,
        start: Any = None,
        budget: int | None = None,
        patience: int | None = None,
        search: bool = True,
        guess: bool = True,
        seed: int = 0,
        progress: Callable[[int], object] | None = None,
    ) -> Solution:
        """Find, for each sample, the valid answer that its logits make most probable.

        It chooses among propagation, search, the exact circuit, python-sat and HiGHS. The rules
        themselves check every answer. Given truths count as true above 0.5.

        Args:
            logits: Hard clues and evidence.
            given: Known facts.
            seconds: Return within this time, with each sample's best valid answer so far.
            start: A known answer, like a solution's ``assignment`` or ``truths``. Where it is
                valid, the result is no worse.
            budget: The most steps that one sample may take: 200,000, or any with ``seconds``.
            patience: How many steps to look for a better answer after the last one found: 5,000,
                or any with ``seconds``.
            search: Whether guesses may be retracted. Without, each sample gets one attempt.
            guess: Whether to commit at all. Without, it is unit propagation alone.
            seed: Decides between equally good guesses.
            progress: Called with the number of samples that have just finished.
        """
        effort = Effort.of(seconds, budget, patience, search, guess, seed)
        with self._solver(logits, given, effort) as solver:
            return solver.solve(start, progress)

    @torch.no_grad()
    def explain(
        self, logits: Beliefs, given: Given | None = None, sample: int = 0, **options: Any
    ) -> Explanation:
        """Solve one sample, and say which rule decided which atom when, and what was guessed.

        ``options`` are ``budget``, ``patience``, ``search``, ``guess`` and ``seed``, as for
        :meth:`solve`.
        """
        with self._solver(logits, given, Effort.of(None, **options)) as solver:
            return explain(solver, sample)

    @torch.no_grad()
    def conflict(
        self,
        logits: Beliefs,
        given: Given | None = None,
        sample: int = 0,
        *,
        seconds: float | None = None,
        budget: int | None = None,
    ) -> Conflict:
        """Say why one sample has no solution, by a minimal set of rules, instances and hard clues.

        It solves many smaller problems, each within ``budget`` and all within ``seconds``. If that
        is too little to tell whether there is a solution at all, it raises ``TimeoutError``.
        """
        with self._solver(logits, given, Effort.of(seconds, budget)) as solver:
            return ConflictFinder(solver, self.kb, sample).find()

    @torch.no_grad()
    def decode(self, logits: Beliefs, given: Given | None = None) -> tuple[Any, Tensor]:
        """Each variable's likeliest value, with no reasoning, and whether that obeys the rules."""
        batch = self._batch(logits, given)
        batch.refuse_nan()
        truths = batch.atoms.likeliest(batch.logits())
        valid = self.kb.holds(**batch.atoms.unpack(truths), **batch.given.groundings)
        return batch.restore(batch.atoms.answer(truths)), batch.unflatten(valid.expand(batch.size))

    def _batch(self, logits: Beliefs, given: Given | Problem | None) -> Batch:
        if self._grounder.kb is not self.kb:
            self._grounder = Grounder(self.kb)
        return self._grounder.batch(logits, given.grounded if isinstance(given, Problem) else given)

    def _begin(
        self, logits: Beliefs, given: Given | Problem | None
    ) -> tuple[Batch, Tensor, Problem]:
        batch = self._batch(logits, given)
        beliefs = batch.logits()
        if not isinstance(given, Problem):
            grounded = self._grounder.ground(batch.atoms, batch.given, beliefs)
            return batch, beliefs, Problem(self.kb, grounded)
        if (given.atoms.count, given.grounded.truths.shape[1]) != beliefs.shape:
            raise ValueError("these logits are not of the shape that the problem was grounded for")
        if torch.compiler.is_compiling():
            given.grounded.kernels.build()
        return batch, beliefs, given

    @contextmanager
    def _solver(self, logits: Beliefs, given: Given | None, effort: Effort) -> Iterator[Solver]:
        batch, refine = self._batch(logits, given), self.refine
        batch.refuse_nan()
        # A network costs more than the guesses that it saves, unless none can be retracted.
        if effort.search and any(parameter.numel() > 1 for parameter in refine.parameters()):
            refine = Refine().to(batch.device)

        def guide(logits: Tensor, lanes: Grounded) -> Tensor:
            refined: Tensor = refine(logits, PropagatedProblem(self.kb, lanes))
            return refined

        with full_precision(batch.device):
            yield Solver(self._grounder, self._circuits, guide, effort, batch)
