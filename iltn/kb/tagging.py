"""Well-formed entity tags, BIO or BIOES, from the names of the tags."""

from __future__ import annotations

import re
from collections.abc import Collection, Hashable, Iterable, Mapping, Set

from ..logic import KnowledgeBase
from .automata import Transition, automaton

_TAG = re.compile(r"([BIMELSU])(?:[-_](.+))?", re.IGNORECASE)
# BILOU and BMES are BIOES with other letters.
_SYNONYMS = str.maketrans("MLU", "IES")


def tagging(
    tags: Iterable[str],
    *,
    length: str | None = None,
    mask: str | None = None,
    outside: Collection[str] = ("O",),
    predicate: str = "tag",
    name: str = "tagging",
) -> KnowledgeBase:
    """The tags of a sentence mark whole entities: ``I-PER`` follows only ``B-PER`` or ``I-PER``.

    >>> import torch
    >>> kb = tagging(["O", "B-PER", "I-PER"])
    >>> kb.holds(tag=torch.eye(3)[torch.tensor([[0, 1, 2], [1, 0, 2]])])
    tensor([ True, False])

    The scheme is BIO, unless some tag starts with ``E`` or ``S``. Then it is BIOES, in which an
    entity is one ``S``, or runs from ``B`` to ``E``. BILOU's and BMES's letters mean the same.

    Args:
        tags: The name of each tag, in the order of the last axis.
        length: As for :func:`automaton`, like ``mask`` and ``name``.
        outside: The tags that belong to no entity.
        predicate: The name of the one-of predicate, ``[..., tokens, tags]``.
    """
    if isinstance(tags, str | Mapping | Set):
        raise TypeError(f"tags must be a list of names in order, got a {type(tags).__name__}")
    names, others = list(tags), {outside} if isinstance(outside, str) else set(outside)
    parts = {tag: ("O", "") if tag in others else _letter_and_type(tag) for tag in names}
    closes = any(letter in "ES" for letter, _ in parts.values())
    needed = {"B": "E", "I": "BE", "E": "B"} if closes else {"I": "B"}
    present = set(parts.values())
    for tag, (letter, kind) in parts.items():
        if missing := [other for other in needed.get(letter, "") if (other, kind) not in present]:
            raise ValueError(
                f"{tag!r} can never occur in {'BIOES' if closes else 'BIO'}, "
                f"because there is no tag {missing[0] + tag[1:]!r}"
            )
    if not names:
        raise ValueError("there must be at least one tag")

    # A state is the type of the entity that may go on, or None.
    kinds = [kind for letter, kind in parts.values() if letter == "B"]
    may_stop: list[Hashable] = [None] if closes else [None, *kinds]
    transitions: list[Transition] = [
        (state, tag, kind if letter in "BI" else None)
        for tag, (letter, kind) in parts.items()
        for state in ([kind] if letter in "IE" else may_stop)
    ]
    return automaton(
        transitions,
        names,
        start=None,
        accepting=may_stop,
        length=length,
        mask=mask,
        predicate=predicate,
        name=name,
    )


def _letter_and_type(tag: object) -> tuple[str, str]:
    if not (isinstance(tag, str) and (match := _TAG.fullmatch(tag))):
        raise ValueError(
            f"{tag!r} is no tag like 'B-PER' or 'I-PER'; "
            f"if it belongs to no entity, pass outside=['O', {tag!r}]"
        )
    return match[1].upper().translate(_SYNONYMS), match[2] or ""
