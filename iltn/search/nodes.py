"""A search node on the host is one byte an atom: 1 if true, -1 if false, and 0 if open."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Final

import numpy as np
import torch
from numpy.typing import NDArray

from ..logic.constraints.cardinality import PartialAssignment

#: A partial answer: its bound, the negative log-probability of its guesses, its parent's bytes, and
#: the atom and value of its last guess, if any. Nodes sort by the order in which they should be
#: tried. They are plain tuples, which the garbage collector does not keep going over.
Node = tuple[float, float, bytes, tuple[int, bool] | tuple[()]]
BOUND: Final = 0
NEG_LOG_PROB: Final = 1


def signs_of(node: Node) -> bytes | bytearray:
    _, _, inherited, guess = node
    if not guess:
        return inherited
    signs = bytearray(inherited)
    signs[guess[0]] = 1 if guess[1] else 255
    return signs


def rows_of(assignment: PartialAssignment) -> NDArray[np.int8]:
    """``[lanes, atoms]``."""
    signs = (assignment.true - assignment.false).T
    return signs.to(torch.int8, memory_format=torch.contiguous_format).cpu().numpy()


def pack(assignment: PartialAssignment) -> list[bytes]:
    """The bytes of each lane."""
    rows = rows_of(assignment)
    return rows.view(f"V{rows.shape[1]}").ravel().tolist()  # type: ignore[no-any-return]


def joined(nodes: Sequence[bytes | bytearray]) -> NDArray[np.int8]:
    return np.frombuffer(bytearray().join(nodes), dtype=np.int8).reshape(len(nodes), -1)


def unpack(rows: NDArray[np.int8], device: torch.device) -> PartialAssignment:
    """The assignment with a lane for each row."""
    # NumPy transposes bytes faster than torch does, but a device is faster still.
    signs = torch.from_numpy(rows.T.copy() if device.type == "cpu" else rows.T).to(device)
    assignment = PartialAssignment(torch.empty(2, *signs.shape, dtype=torch.float32, device=device))
    torch.neg(assignment.true.copy_(signs), out=assignment.false)
    assignment.table.relu_()
    return assignment
