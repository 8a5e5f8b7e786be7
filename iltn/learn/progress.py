"""A progress bar that appears only once work turns out to be long."""

from __future__ import annotations

from typing import Any


def progress_bar(task: str, total: float | None, shown: bool) -> Any:
    """A ``tqdm`` bar on stderr, to use in a ``with`` block. It waits for three seconds."""
    from tqdm import tqdm

    return tqdm(desc=task, total=total, disable=not shown, delay=3, mininterval=1, unit_scale=True)
