"""From a knowledge base and one call's inputs to a problem, reusing what shapes alone decide."""

from __future__ import annotations

from typing import Literal

import numpy as np
import torch
from torch import Tensor

from ..logic import Constraint, KnowledgeBase, Signature
from ..logic.constraints.constraint import Instance, flat_batch
from ..logic.engine.padding import guarded_predicates
from ..logic.modes import ordinary_tensors, pinned, run_while_compiling
from .given import Given, GivenBatch
from .grounding import Facts, Grounding
from .incidence import Mask
from .inputs import padding_of
from .layout import Layout
from .network import GroundRule, Network
from .problem import Problem

_REMEMBERED_SHAPES = 8

Shapes = tuple[tuple[str, tuple[int, ...], bool], ...]

# Steps take given truths as they are, and the others round them. Search grounds large rules lazily.
Purpose = Literal["steps", "deduction", "search"]


class Grounder:
    """``ranks`` has the axes of one sample, for each tensor that may come with a batch."""

    def __init__(self, kb: KnowledgeBase) -> None:
        self.kb, self.predicates = kb, kb.open_predicates
        self._kept = len(kb.groundings)
        self._guards = bool(guarded_predicates(kb.rules))
        plugins = [rule for rule in kb.rules.values() if isinstance(rule, Constraint)]
        self._has_formulas = len(plugins) < len(kb.rules)
        self._constrained = {plugin.signature.name for plugin in plugins}
        self._instance_ranks = {name: rank for p in plugins for name, rank in p.given.items()}
        self.ranks = {name: p.arity for name, p in self.predicates.items()} | self._instance_ranks
        self._remembered: dict[str, tuple[Network, Tensor]] = {}

    def __reduce__(self) -> tuple[type[Grounder], tuple[KnowledgeBase]]:
        return Grounder, (self.kb,)  # What it remembers is only a cache.

    def is_for(self, kb: KnowledgeBase) -> bool:
        return kb is self.kb and len(kb.groundings) == self._kept

    def __call__(
        self,
        layout: Layout,
        batch: GivenBatch,
        like: Tensor,
        purpose: Purpose,
        seen: Mask | None = None,
    ) -> Problem:
        """The problem of some samples, whose logits are ``like``."""
        given = batch.groundings
        if (
            self._kept
            or seen is not None
            or any(name not in self._instance_ranks for name in given)
        ):
            network, facts = self._ground(layout, given, like.new_zeros(()), purpose, seen)
        else:
            shapes = tuple(
                (s.name, tuple(map(pinned, s.shape)), s.one_of) for s in layout.signatures.values()
            )
            key = self._remember(shapes, like.device, like.dtype, purpose)
            network, facts = self._remembered[key]
        instances: dict[Constraint, Instance] = {}
        for plugin in (*network.supporters, *network.senders):
            if plugin not in instances:
                tensors = {name: self._instance(name, given, like) for name in plugin.given}
                instances[plugin] = plugin.prepare(tensors)
        padding = padding_of(self.kb, layout, batch, like) if self._guards else None
        facts = facts.to(like.dtype).expand(-1, like.shape[1])
        return Problem(layout, network, facts, instances, self.kb, batch, padding)

    def _instance(self, name: str, given: Given, like: Tensor) -> Tensor:
        kept = self.kb.groundings.values()
        found = given.get(
            name, next((stored.source for stored in kept if stored.name == name), None)
        )
        if found is None:
            raise ValueError(f"the rules need given={{{name!r}: ...}}")
        tensor, rank = torch.as_tensor(found, device=like.device), self.ranks[name]
        if tensor.dim() < rank:
            raise ValueError(f"one sample of {name} has {rank} axes, got {list(tensor.shape)}")
        return flat_batch(tensor, (like.shape[1],), rank)

    @run_while_compiling
    def _remember(
        self, shapes: Shapes, device: torch.device, dtype: torch.dtype, purpose: Purpose
    ) -> str:
        """Ground for these shapes if need be."""
        key = repr((shapes, device, self._has_formulas and (dtype, purpose)))
        if key not in self._remembered:
            if len(self._remembered) >= _REMEMBERED_SHAPES:
                del self._remembered[next(iter(self._remembered))]
            layout = Layout([Signature(*shape) for shape in shapes])
            with ordinary_tensors():
                zero = torch.zeros((), device=device, dtype=dtype)
                self._remembered[key] = self._ground(layout, {}, zero, purpose, None)
        return key

    def _ground(
        self, layout: Layout, given: Given, zero: Tensor, purpose: Purpose, seen: Mask | None
    ) -> tuple[Network, Tensor]:
        if fixed := self._constrained.difference(layout.signatures):
            raise ValueError(
                f"a plug-in constrains {min(fixed)}, so it needs logits; infinite ones will fix it"
            )
        if purpose == "search" and seen is None:
            seen = np.zeros((2, layout.atoms), dtype=bool)
        device = zero.device
        blanks = {name: zero.expand(s.shape) for name, s in layout.signatures.items()}
        scene = self.kb.scene(**blanks, **given) if self._has_formulas or given else None
        facts = Facts(
            layout.atoms, () if scene is None else scene.batch_shape, device, purpose != "steps"
        )
        rules = [GroundRule.of_variables(layout)]
        for name, rule in self.kb.rules.items():
            if isinstance(rule, Constraint):
                rules.append(GroundRule.of_plugin(name, rule, layout))
            elif scene is not None:
                rules.append(
                    GroundRule.of_clause(name, scene.fixed_clause(name), layout)
                    or Grounding(name, rule, scene.rule(name), layout, facts, seen).result()
                )
        return Network(rules, facts.atoms, device), facts.tensor()
