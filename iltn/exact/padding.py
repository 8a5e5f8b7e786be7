"""Which variables are padding, and so add nothing to an answer's probability."""

from __future__ import annotations

from collections.abc import Collection

import torch
from torch import Tensor

from ..ground.atoms import Atoms
from ..logic import Atom, Constraint, KnowledgeBase, Quantified
from ..logic.syntax.terms import Apply, Constant


def guard_symbols(kb: KnowledgeBase) -> frozenset[str]:
    """The names that can decide where a sample ends: those in guards, and what plug-ins take."""
    names: set[str] = set()
    for rule in kb.rules.values():
        if isinstance(rule, Constraint):
            names.update(rule.given)
            continue
        guards = [node.guard for node in rule.walk() if isinstance(node, Quantified)]
        for node in (node for guard in guards if guard is not None for node in guard.walk()):
            match node:
                case Atom(predicate=name) | Apply(function=name) | Constant(name=name):
                    names.add(name)
    return frozenset(names)


def padding_among(
    unread: Tensor, atoms: Atoms, logits: Tensor, has_lengths: bool, masked: Collection[str]
) -> Tensor:
    """Of the variables that no rule reads, those with a NaN and those at the end of an axis.

    Others still count: a node with no edge has a colour, and a sentence of one word has a tag.

    Args:
        unread: Booleans ``[atoms, B]``, like the result.
        atoms: The open atoms.
        logits: ``[atoms, B]``
        has_lengths: Whether a guard reads something given. If not, no axis ends early.
        masked: The predicates whose padding a plug-in has marked, wherever it lies.
    """
    peaks = atoms.map(lambda z: z.amax(1, keepdim=True).expand_as(z), lambda z: z, logits.detach())
    undefined = unread & peaks.isnan()
    if not has_lengths:
        return undefined
    tails = {}
    for name, own in atoms.unpack(unread).items():
        if name in masked:
            tails[name] = own
            continue
        one_of = atoms.signatures[name].one_of
        tail = _tails(own[..., 0] if one_of else own)
        tails[name] = tail[..., None].expand_as(own) if one_of else tail
    return atoms.pack(tails) | undefined


def _tails(unread: Tensor) -> Tensor:
    """What lies past the last place that is read along some axis of ``unread [B, ...]``."""
    tails = torch.zeros_like(unread)
    axes = tuple(range(1, unread.dim()))
    for axis in axes:
        places = torch.arange(unread.shape[axis], device=unread.device)
        places = places.view(-1, *[1] * (len(axes) - axis))
        tails = tails | (places > (places * ~unread).amax(axes, keepdim=True))
    return tails
