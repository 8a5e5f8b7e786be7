"""A search node on the host is one byte an atom: 1 if true, -1 if false, and 0 if open."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Final

import numpy as np
import torch

from ..logic.constraints.cardinality import PartialAssignment

#: An atom, the value to try for it, and the belief in that value.
Guess = tuple[int, bool, float]
#: The guesses made since some bytes were written: empty, or ``(atom, value, earlier ones)``.
Chain = tuple[Any, ...]
#: A partial answer: its bound, the negative log-probability of its guesses, an ancestor's bytes,
#: and a chain.
#: Nodes sort by the order in which they should be tried. Most never are, so they share bytes; and
#: they are plain tuples, which the garbage collector does not keep going over.
Node = tuple[float, float, bytes, Chain]
BOUND: Final = 0
NEG_LOG_PROB: Final = 1


def signs_of(node: Node) -> bytes | bytearray:
    _, _, inherited, chain = node
    if not chain:
        return inherited
    signs = bytearray(inherited)
    while chain:
        atom, value, chain = chain
        signs[atom] = 1 if value else 255
    return signs


def pack(assignment: PartialAssignment) -> list[bytes]:
    """The bytes of each lane."""
    signs = (assignment.true - assignment.false).T.to(
        torch.int8, memory_format=torch.contiguous_format
    )
    return signs.cpu().numpy().view(f"V{signs.shape[1]}").ravel().tolist()  # type: ignore[no-any-return]


def unpack(
    nodes: Sequence[bytes | bytearray], atoms: int, device: torch.device
) -> PartialAssignment:
    """The assignment with a lane for each node."""
    rows = np.frombuffer(bytearray().join(nodes), dtype=np.int8).reshape(len(nodes), atoms)
    # NumPy transposes bytes faster than torch does, but a device is faster still.
    signs = torch.from_numpy(rows.T.copy() if device.type == "cpu" else rows.T).to(device)
    table = torch.empty(2, atoms, len(nodes), dtype=torch.float32, device=device)
    assignment = PartialAssignment(table)
    torch.neg(assignment.true.copy_(signs), out=assignment.false)
    table.relu_()
    return assignment
