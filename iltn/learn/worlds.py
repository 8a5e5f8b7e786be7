"""Example worlds, checked and written as tables of truths."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..ground.batch import Beliefs
from ..ground.givens import Given
from ..logic import KnowledgeBase, Predicate
from ..logic.devices import tensor_on, widest


class Worlds(NamedTuple):
    """Worlds of one size: Booleans ``[*batch, *shape]`` by predicate, and what they depend on."""

    truths: dict[str, Tensor]
    #: In the widest float of their device. They have a batch only if the caller's have.
    logits: dict[str, Tensor]
    given: Given


def checked_worlds(kb: KnowledgeBase, worlds: Any, given: Any, logits: Any) -> list[Worlds]:
    """One entry for a batch, or one for each member of a list of tensors or dictionaries."""
    if not isinstance(worlds, Sequence) or not all(isinstance(w, Tensor | Mapping) for w in worlds):
        return [_checked(kb, worlds, given or {}, logits)]
    if not worlds:
        raise ValueError("there are no worlds to learn from")
    each = []
    for name, value in {"given": given, "logits": logits}.items():
        each.append(value if isinstance(value, Sequence) else [value] * len(worlds))
        if len(each[-1]) != len(worlds):
            raise ValueError(f"there are {len(worlds)} worlds, but {name} lists {len(value)}")
    return [_checked(kb, w, facts or {}, own) for w, facts, own in zip(worlds, *each, strict=True)]


def impossible(kb: KnowledgeBase, worlds: Worlds, number: int) -> ValueError:
    """The error for a world that no choice of costs makes possible."""
    report = kb.check(**worlds.truths, **worlds.given)
    hard = [name for name in kb.rules if name not in kb.costs]
    broken = [name for name in hard if any(True for _ in report.rows(name))]
    cause = (
        f"the worlds break the hard rule {broken[0]!r}; make it soft, or leave those worlds out"
        if broken
        else "a one-of variable lacks a value in range, or an infinite logit forbids the world"
    )
    return ValueError(f"world {number} is impossible: {cause}")


def _checked(kb: KnowledgeBase, worlds: Any, given: Given, logits: Beliefs | None) -> Worlds:
    predicates = {name: p for name, p in kb.open_predicates.items() if name not in given}
    answers = _by_name("worlds", worlds, predicates)
    truths = {name: _table(predicates[name], answer) for name, answer in answers.items()}
    if logits is None:
        logits = {
            name: table.new_zeros(table.shape[table.dim() - predicates[name].arity :])
            for name, table in truths.items()
        }
    named = _by_name("logits", logits, predicates)
    return Worlds(
        truths,
        {n: widest(tensor_on(t.device, named[n].detach())) for n, t in truths.items()},
        given,
    )


def _by_name(what: str, tensors: Any, predicates: Mapping[str, Predicate]) -> dict[str, Tensor]:
    named = tensors if isinstance(tensors, Mapping) else dict.fromkeys([*predicates][:1], tensors)
    if not named or named.keys() != predicates.keys():
        got = list(tensors) if isinstance(tensors, Mapping) else "one tensor"
        raise ValueError(
            f"the {what} must cover {list(predicates)}, the predicates that are not in given; "
            f"got {got}"
        )
    return {
        n: named[n] if isinstance(named[n], Tensor) else torch.tensor(named[n]) for n in predicates
    }


def _table(predicate: Predicate, answer: Tensor) -> Tensor:
    name = predicate.name
    if not answer.numel():
        raise ValueError(f"there are no worlds to learn from: {name} has shape {[*answer.shape]}")
    if predicate.one_of and not answer.is_floating_point() and answer.dtype != torch.bool:
        # An index out of range gives no value, which only padding may have.
        values = predicate.shape[-1] or int(answer.max()) + 1
        answer = answer[..., None] == torch.arange(values, device=answer.device)
    elif (unclear := (answer != 0) & (answer != 1)).any():
        raise ValueError(
            f"a world says of each atom whether it holds, but {name} has {answer[unclear][0]:g}"
        )
    shape = answer.shape[answer.dim() - predicate.arity :]
    fixed = zip(
        shape[predicate.extensible :], predicate.shape[predicate.extensible :], strict=False
    )
    if answer.dim() < predicate.arity or any(wanted not in (None, size) for size, wanted in fixed):
        sizes = ", ".join(["worlds", *(str(size or "n") for size in predicate.shape)])
        raise ValueError(f"the truths of {name} must have shape [{sizes}], got {[*answer.shape]}")
    return answer.bool()
