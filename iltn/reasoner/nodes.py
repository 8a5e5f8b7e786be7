"""A search node on the host is one byte an atom: 1 if true, -1 if false, and 0 if open."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .layout import FALSE, TRUE


class Node(NamedTuple):
    """A partial answer. Nodes sort by the order in which they should be tried."""

    bound: float
    surprise: float
    signs: bytes

    def child(self, atom: int, value: bool, bound: float, surprise: float) -> Node:
        signs = self.signs[:atom] + (b"\x01" if value else b"\xff") + self.signs[atom + 1 :]
        return Node(max(bound, self.bound), self.surprise + surprise, signs)


def pack(decided: Tensor) -> list[bytes]:
    """The bytes of each lane of a pair."""
    signs = (decided[TRUE] - decided[FALSE]).T.to(torch.int8, memory_format=torch.contiguous_format)
    return signs.cpu().numpy().view(f"V{signs.shape[1]}").ravel().tolist()  # type: ignore[no-any-return]


def unpack(nodes: Sequence[bytes], atoms: int, device: torch.device) -> Tensor:
    """The pair with a lane for each node."""
    rows = np.frombuffer(b"".join(nodes), dtype=np.int8).reshape(len(nodes), atoms)
    signs = torch.from_numpy(rows.T.copy()).to(device).float()
    return torch.stack([signs, -signs]).relu_()
