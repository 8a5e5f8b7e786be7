"""A given network runs once on each input, however often grounding and checking ask for it."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from typing_extensions import override

from ..logic.modes import host_may_look


class RunOnce(nn.Module):
    """Remembers a callable's result for each row. With dropout, two runs would disagree."""

    def __init__(self, source: Callable[..., Tensor]) -> None:
        super().__init__()
        self.source = source
        self._calls: list[tuple[Sequence[Tensor], Tensor]] = []

    @override
    def forward(self, *arguments: Tensor) -> Tensor:
        # Equal rows of two parameters must each get their own gradient.
        trained = torch.is_grad_enabled() and any(a.requires_grad for a in arguments)
        if trained or not all(host_may_look(a.device) and a.numel() for a in arguments):
            return self.source(*arguments)
        alike = [call for call in self._calls if _forms(call[0]) == _forms(arguments)]
        for earlier, result in alike:
            if all(map(torch.equal, earlier, arguments)):
                return result
        if not alike:
            return self._run(arguments)
        keys = [key for earlier, _ in alike for key in _row_keys(earlier)]
        places, results = {key: place for place, key in enumerate(keys)}, [r for _, r in alike]
        wanted = _row_keys(arguments)
        if new := {key: row for row, key in enumerate(wanted) if key not in places}:
            rows = torch.tensor(list(new.values()), device=arguments[0].device)
            results.append(self._run([argument.index_select(0, rows) for argument in arguments]))
            places.update({key: place for place, key in enumerate(new, len(keys))})
        chosen = torch.tensor([places[key] for key in wanted], device=results[0].device)
        return torch.cat(results).index_select(0, chosen)

    def _run(self, arguments: Sequence[Tensor]) -> Tensor:
        self._calls.append((arguments, self.source(*arguments)))
        return self._calls[-1][1]


def _forms(arguments: Sequence[Tensor]) -> list[object]:
    return [(argument.shape[1:], argument.dtype) for argument in arguments]


def _row_keys(arguments: Sequence[Tensor]) -> list[bytes]:
    flat = [
        a.detach().cpu().flatten().contiguous().view(torch.uint8).view(len(a), -1)
        for a in arguments
    ]
    rows = torch.cat(flat, 1).numpy()
    return rows.view(f"V{rows.shape[1]}").ravel().tolist()  # type: ignore[no-any-return]
