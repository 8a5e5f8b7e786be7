"""From a knowledge base and one call's inputs to a problem, reusing what shapes alone decide."""

from __future__ import annotations

import torch
from torch import Tensor

from ..logic import Constraint, KnowledgeBase, Signature
from ..logic.constraint import Instance
from .given import Given, GivenBatch
from .grounding import Facts, Grounding
from .inputs import ranks_of
from .layout import Layout
from .network import GroundRule, Network
from .problem import Problem

_REMEMBERED_SHAPES = 8


class Grounder:
    def __init__(self, kb: KnowledgeBase) -> None:
        self.kb, self.ranks = kb, ranks_of(kb)
        rules = kb.rules.values()
        plugins = [rule for rule in rules if isinstance(rule, Constraint)]
        formulas = [rule for rule in rules if not isinstance(rule, Constraint)]
        self._instance_names = {name for plugin in plugins for name in plugin.given}
        self._named = {name for formula in formulas for name in formula.predicates}
        self._has_formulas = bool(formulas)
        self._plugin_predicates = {plugin.signature.name for plugin in plugins}
        self._stores_tensors = bool(kb.state_dict())
        self._remembered: dict[str, tuple[Network, Tensor]] = {}

    def __call__(self, layout: Layout, batch: GivenBatch, like: Tensor, crisp: bool) -> Problem:
        """The problem of some samples. ``like`` is their logits; ``crisp`` rounds given truths."""
        given = batch.groundings
        if self._is_static(layout, given):
            shapes = tuple((s.name, s.shape, s.one_of) for s in layout.signatures.values())
            key = self._remember(shapes, like.device, crisp)
            network, facts = self._remembered[key]
        else:
            network, facts = self._ground(layout, given, like.device, crisp)
        instances: dict[Constraint, Instance] = {}
        for plugin in (*network.supporters, *network.senders):
            if plugin not in instances:
                instances[plugin] = plugin.prepare(
                    {name: self._instance(name, given, like) for name in plugin.given}
                )
        facts = facts.to(like.dtype).expand(-1, like.shape[1])
        return Problem(layout, network, facts, instances, self.kb, batch)

    def _instance(self, name: str, given: Given, like: Tensor) -> Tensor:
        if name not in given:
            raise ValueError(f"the rules need given={{{name!r}: ...}}")
        tensor, rank = torch.as_tensor(given[name], device=like.device), self.ranks[name]
        if tensor.dim() < rank:
            raise ValueError(f"one sample of {name} has {rank} axes, got {list(tensor.shape)}")
        return tensor.expand((like.shape[1], *tensor.shape[tensor.dim() - rank :]))

    def _is_static(self, layout: Layout, given: Given) -> bool:
        """Whether no data, but only shapes, go into the ground rules."""
        return (
            all(name in self._instance_names for name in given)
            and all(name in layout.signatures for name in self._named)
            and not (self._has_formulas and self._stores_tensors)
        )

    @torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
    def _remember(
        self,
        shapes: tuple[tuple[str, tuple[int, ...], bool], ...],
        device: torch.device,
        crisp: bool,
    ) -> str:
        """Ground for these shapes if need be. A compiler runs this, and does not trace it."""
        key = repr((shapes, device, crisp and self._has_formulas))
        if key not in self._remembered:
            if len(self._remembered) >= _REMEMBERED_SHAPES:
                del self._remembered[next(iter(self._remembered))]
            layout = Layout([Signature(*shape) for shape in shapes])
            self._remembered[key] = self._ground(layout, {}, device, crisp)
        return key

    # Tensors made in inference mode could not be used later for training.
    @torch.inference_mode(False)
    def _ground(
        self, layout: Layout, given: Given, device: torch.device, crisp: bool
    ) -> tuple[Network, Tensor]:
        if fixed := self._plugin_predicates.difference(layout.signatures):
            raise ValueError(
                f"a plug-in constrains {min(fixed)}, so it needs logits; make them infinite to fix it"
            )
        blanks = {
            name: torch.zeros((), device=device).expand(s.shape)
            for name, s in layout.signatures.items()
        }
        scene = self.kb.scene(**blanks, **given) if self._has_formulas or given else None
        facts = Facts(layout.atoms, () if scene is None else scene.batch_shape, device, crisp)
        rules = [GroundRule.of_variables(layout)]
        for name, rule in self.kb.rules.items():
            if isinstance(rule, Constraint):
                rules.append(GroundRule.of_plugin(name, rule, layout))
            elif scene is not None:
                rules.append(Grounding(name, rule, scene.rule(name), layout, facts).result())
        return Network(rules, facts.atoms, device), facts.tensor()
