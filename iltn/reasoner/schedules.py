"""Values that change during training, such as the commit stage's temperature."""

from __future__ import annotations

from collections.abc import Callable


def linear_schedule(
    start: float = 1.0, end: float = 0.1, steps: int = 50
) -> Callable[[float], float]:
    """Go from ``start`` to ``end`` in equal differences, and then stay. Defaults are the paper's.

    >>> temperature = linear_schedule(1.0, 0.5, steps=10)
    >>> temperature(0), temperature(5), temperature(99)
    (1.0, 0.75, 0.5)
    """
    if steps <= 0:
        raise ValueError(f"a schedule needs a positive number of steps, got {steps}")

    def value(step: float) -> float:
        share = min(max(step / steps, 0.0), 1.0)
        return (1 - share) * start + share * end

    return value


def exponential_schedule(
    start: float = 1.0, end: float = 0.1, steps: int = 50
) -> Callable[[float], float]:
    """Go from ``start`` to ``end`` in equal ratios, and then stay.

    >>> exponential_schedule(1.0, 0.25, steps=10)(5)
    0.5
    """
    if start <= 0 or end <= 0:
        raise ValueError(f"an exponential schedule needs positive ends, got {start} and {end}")
    share = linear_schedule(0.0, 1.0, steps)
    return lambda step: start ** (1 - share(step)) * end ** share(step)
