"""The time by which a call must return. Whatever may take long looks at it between steps."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

_DEADLINE = ContextVar("deadline", default=math.inf)


class OutOfTime(Exception):
    """The deadline has passed."""


@contextmanager
def at_most(seconds: float) -> Iterator[None]:
    """Leave the block, with no error, once these seconds or those of an outer block are over."""
    token = _DEADLINE.set(min(_DEADLINE.get(), time.perf_counter() + seconds))
    try:
        with suppress(OutOfTime):
            yield
    finally:
        _DEADLINE.reset(token)


def seconds_left() -> float:
    return _DEADLINE.get() - time.perf_counter()


def check_time() -> None:
    if seconds_left() <= 0:
        raise OutOfTime
