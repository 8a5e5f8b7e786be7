"""Tuples as columns of positions: finding, joining and listing them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from ..groundings import Facts, GroundingError
from ..syntax.names import suggestion
from .calls import require_position
from .values import common_shape, require_room


def fact_table(
    facts: Facts,
    name: str,
    sizes: Sequence[int | None],
    domains: Sequence[str | None],
    members: Mapping[str, tuple[str, int]],
) -> Tensor:
    """The facts as distinct rows of positions ``[facts, arity]``."""

    def position(part: int | str, place: int) -> int:
        if not isinstance(part, str):
            return part
        if part not in members or domains[place] not in (None, members[part][0]):
            raise GroundingError(
                f"{name} has a fact about {part!r}, which is no member of "
                f"{domains[place] or 'a declared domain'}{suggestion(part, members)}"
            )
        return members[part][1]

    rows = {tuple(map(position, fact, range(len(fact)))): None for fact in facts.tuples}
    table = torch.tensor(list(rows), dtype=torch.long, device="cpu").view(len(rows), len(sizes))
    for place, size in enumerate(sizes):
        require_facts_within(table, name, place, size)
    if len(rows) and math.prod(int(most) + 1 for most in table.amax(0)) >= 2**63:
        raise GroundingError(f"the domains of {name} have more than 2**63 tuples")
    return table


def require_facts_within(table: Tensor, name: str, place: int, size: int | None) -> None:
    """Refuse facts about members that the domain does not have."""
    for bound in table[:, place].aminmax() if len(table) else ():
        require_position(int(bound), f"argument {place + 1} of a fact of {name}", size)


def sorted_keys(table: Tensor, places: tuple[int, ...]) -> tuple[Tensor, Tensor, tuple[int, ...]]:
    """Some columns of a table as sorted numbers, the row of each, and the radices used."""
    radices = tuple(int(table[:, place].max()) + 1 if len(table) else 1 for place in places)
    keys = table.new_zeros(len(table))
    for place, radix in zip(places, radices, strict=True):
        keys = keys * radix + table[:, place]
    keys, rows = keys.sort(stable=True)
    return keys, rows, radices


def _encode(radices: tuple[int, ...], columns: Sequence[Tensor], like: Tensor) -> Tensor:
    key, known = like.new_zeros(()), like.new_ones((), dtype=torch.bool)
    for radix, column in zip(radices, columns, strict=True):
        key, known = key * radix + column, known & (column >= 0) & (column < radix)
    return torch.where(known, key, -1)


def is_fact(keys: Tensor, radices: tuple[int, ...], *columns: Tensor) -> Tensor:
    """Whether each tuple of the broadcast columns is among the sorted keys."""
    require_room(math.prod(common_shape(columns)) if columns else 1)
    wanted = _encode(radices, columns, keys).contiguous()
    if not len(keys):
        return torch.zeros_like(wanted, dtype=torch.bool)
    return keys[torch.searchsorted(keys, wanted).clamp(max=len(keys) - 1)] == wanted


def join(keys: Tensor, rows: Tensor, radices: tuple[int, ...], *columns: Tensor) -> Tensor:
    """Every match of a tuple of the columns with a fact, as ``[matches, axes + 1]``.

    A row holds the tuple's place along each axis of the columns, and then the fact's row.
    """
    wanted = _encode(radices, columns, keys)
    flat = wanted.flatten()
    starts = torch.searchsorted(keys, flat)
    counts = torch.searchsorted(keys, flat, right=True) - starts
    require_room(int(counts.sum()) * 8)  # Each match takes several 64-bit columns.
    owners = torch.repeat_interleave(counts)
    offsets = torch.arange(len(owners), device=keys.device) - (counts.cumsum(0) - counts)[owners]
    places, rest = [rows[starts[owners] + offsets]], owners
    for size in reversed(wanted.shape):
        places.insert(0, rest % max(size, 1))
        rest = rest // max(size, 1)
    return torch.stack(places, 1)


def select(mask: Tensor) -> Tensor:
    """The places ``[selected, axes]`` at which a mask holds."""
    if mask.dim() < 2 or mask.numel() < 2**20:
        return mask.nonzero()
    # Finding the rows that have anything is many times faster than listing every entry.
    rows = mask.view(torch.uint8).amax(-1).nonzero()
    found = mask[rows.unbind(1)].nonzero()
    return torch.cat([rows[found[:, 0]], found[:, 1:]], 1)


def solutions(values: Tensor, rank: int, size: int) -> Tensor:
    """Where values ``[*axes, *features]`` are positions below ``size``, as ``[found, axes + 1]``.

    A row holds the place along each axis, and then the position.
    """
    features = values.unsqueeze(-1).flatten(rank)
    positions = features[..., 0].long()
    fits = (features == positions[..., None]).all(-1) & (positions >= 0) & (positions < size)
    return torch.cat([fits.nonzero(), positions[fits][:, None]], 1)


def distinct(*columns: Tensor) -> tuple[Tensor, Tensor]:
    """One row for each distinct tuple of the columns, and which of those each row equals."""
    which = torch.zeros_like(columns[0])
    for column in columns:
        radix = column.max() + 1 if len(column) else 1
        found, which = (which * radix + column).unique(return_inverse=True)
    rows = torch.arange(len(which), device=which.device)
    return torch.zeros_like(found).scatter_reduce(0, which, rows, "amax"), which
