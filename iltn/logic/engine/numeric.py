"""Terms that stand for one number: bounds, costs, and the sides of graded comparisons."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from ..algebra.semantics import Semantics
from ..groundings import GroundingError
from ..syntax.formulas import Compare
from ..syntax.terms import Term
from . import calls, scales
from .frames import Frame
from .program import Ref
from .reader import Reader
from .values import Value, union


def number(reader: Reader, term: Term, what: str, frame: Frame, finite: bool) -> Value:
    """A term that must be one number and not NaN, with 0 wherever the guards exclude it."""
    value = reader.excluding(reader.value(term, frame), 0, frame)
    data = reader.align(value, value.axes)
    may_look = reader.host_sync or not isinstance(data, Ref)
    settings = len(value.axes), f"{what} {term}", finite, may_look
    usable = reader.step(value.axes, _as_number, data, *settings)
    if not may_look:
        reader.note_undefined(reader.step(value.axes, _scalars, data, *settings[:2]), usable)
    return usable


def graded(
    reader: Reader, comparison: Compare, positive: bool, semantics: Semantics, frame: Frame
) -> Value:
    """The value of a comparison or of its negation. It is exact unless it has a scale."""
    if comparison.scale is None or semantics.carrier == "boolean":
        return reader.crisp(reader.comparison(comparison, frame), positive, semantics)
    terms = comparison.left, comparison.right
    sides = [reader.harmless(reader.value(term, frame), frame) for term in terms]
    axes, symbol = union(sides), comparison.operator
    aligned = [reader.align(side, axes) for side in sides]
    settings = comparison, len(axes), reader.dtype, reader.host_sync
    score = reader.step(axes, _margin, *settings, *aligned)
    scale = "log_probs" if symbol in ("=", "!=") else "logits"
    settings_of_truth = scale, positive != (symbol == "!="), semantics, reader.dtype
    return reader.pointwise(scales.convert, score, *settings_of_truth)


def _margin(
    comparison: Compare, rank: int, dtype: torch.dtype, host_sync: bool, left: Tensor, right: Tensor
) -> Tensor:
    """In units of the scale: by how much an order holds, or minus the distance of two points."""
    symbol = comparison.operator
    sides = [scales.widened(s, dtype) if s.is_floating_point() else s for s in (left, right)]
    gap = scales.widened(calls.calculate("-", rank, *sides[:: -1 if "<" in symbol else 1]), dtype)
    if symbol in ("=", "!="):
        gap = -gap.abs().unsqueeze(-1).flatten(rank).sum(-1)
    gap = _scalars(gap, rank, f"each side of {comparison.operator}")
    if host_sync and gap.numel() and math.isnan(gap.detach().amax()):
        raise GroundingError(f"{comparison} compares NaN; a guard can exclude those tuples")
    return gap / (comparison.scale or 1.0)


def _scalars(values: Tensor, rank: int, what: str) -> Tensor:
    if math.prod(values.shape[rank:]) != 1:
        raise GroundingError(f"{what} must be one number, got shape {list(values.shape[rank:])}")
    return values if values.dim() == rank else values.reshape(values.shape[:rank])


def _as_number(values: Tensor, rank: int, what: str, finite: bool, may_look: bool) -> Tensor:
    """Refuse a number that cannot be used. Where the host may not look, put 0 in its place."""
    values = _scalars(values, rank, what)
    if not values.is_floating_point():
        return values.long()
    bad = ~values.isfinite() if finite else values.isnan()
    if may_look and bad.any():
        found = values[bad][0].item()
        advice = "" if math.isnan(found) else "; what must never happen is a hard rule"
        raise GroundingError(f"{what} is {'NaN' if math.isnan(found) else found}{advice}")
    return values if may_look else values.masked_fill(bad, 0)
