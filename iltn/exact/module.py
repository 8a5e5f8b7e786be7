"""The module that keeps what it has compiled."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from typing_extensions import override

from ..ground.batch import Batch, Beliefs
from ..ground.givens import Given
from ..ground.grounder import Grounded, Grounder, Options
from ..logic import Constraint, KnowledgeBase
from ..logic.devices import tied_to
from ..logic.modes import host_may_look
from .budget import MOST_EDGES, TooWideError
from .circuit import Circuit
from .compiler import Compiler
from .distribution import AnswerDistribution
from .inference import Inference
from .padding import guard_symbols, padding_among


class Exact(nn.Module):
    """The exact distribution over the answers that obey some rules.

    >>> import torch, iltn
    >>> dist = Exact(iltn.kb.exactly(2, [range(4)]))(torch.tensor([2.0, 1.0, 0.0, -1.0]))
    >>> dist.mode
    tensor([ True,  True, False, False])
    >>> dist.marginals.sum().round(decimals=4)
    tensor(2.)

    The rules are compiled at the first call with each shape of logits. Costs, lengths and other
    given tensors that have a batch axis may then change with no new compilation.

    Args:
        kb: Hard and soft rules, and plug-ins. Its learned costs are parameters of this module.
        max_edges: Rules that need a larger circuit are refused with :class:`TooWideError`.
        progress: Whether a compilation that takes seconds says so on standard error.
    """

    def __init__(
        self, kb: KnowledgeBase, *, max_edges: int = MOST_EDGES, progress: bool = True
    ) -> None:
        super().__init__()
        if not isinstance(kb, KnowledgeBase):
            raise TypeError(
                f"Exact takes a knowledge base, as iltn.parse makes, got {type(kb).__name__}"
            )
        if max_edges < 1:
            raise ValueError(f"max_edges must be at least 1, got {max_edges}")
        self.kb, self._guard_symbols = kb, guard_symbols(kb)
        plugins = [rule for rule in kb.rules.values() if isinstance(rule, Constraint)]
        self._masked = {rule.signature.name for rule in plugins if rule.skips_padding}
        self._grounder, self._compiler = Grounder(kb), Compiler(max_edges, progress=progress)

    @property
    def compilations(self) -> int:
        """How many times the rules have been compiled."""
        return self._compiler.compilations

    @override
    def forward(self, logits: Beliefs, given: Given | None = None) -> AnswerDistribution:
        """The distribution for each sample.

        Args:
            logits: ``[*batch, *shape]`` for the one open predicate, or a dictionary by name. A
                one-of predicate's go through a softmax, and any other's are log-odds. An infinite
                logit is a hard clue.
            given: Facts, lengths and costs, each with or without batch axes. A truth above 0.5
                is true.
        """
        batch = self._grounder.batch(logits, given)
        batch.refuse_nan()
        rows = tied_to([self.kb.learned_weights, self.kb.learned_costs], batch.logits())
        prepare = self._prepare
        if batch.given.everything and torch.compiler.is_compiling():
            prepare = torch.compiler.disable(prepare)  # Grounding facts is work for the host.
        circuit, grounded = prepare(batch, rows)
        unread = padding = grounded.padding
        if unread is not None:
            has_lengths = any(name in self._guard_symbols for name in batch.given.everything)
            padding = padding_among(unread, batch.atoms, rows, has_lengths, self._masked)
        inference = Inference(circuit, rows, grounded.truths, grounded.costs, padding)
        return AnswerDistribution(batch, inference, unread)

    def _prepare(self, batch: Batch, rows: Tensor) -> tuple[Circuit, Grounded]:
        def compiled(general: bool) -> tuple[Circuit, Grounded]:
            options = Options(crisp=True, general=general, decompose=True)
            grounded = self._grounder.ground(batch.atoms, batch.given, rows, options)
            return self._compiler(grounded.program), grounded

        try:
            return compiled(general=True)
        except TooWideError:
            if not batch.given.batched or not host_may_look(rows.device):
                raise
        # One circuit for any facts, such as any graph, may be too wide where this batch's is not.
        return compiled(general=False)
