"""What a benchmark case is, and how one is timed."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

Run = Callable[[], Any]


@dataclass(frozen=True)
class Settings:
    """``quick`` shrinks every input: answers are still compared, but the times mean little."""

    device: torch.device
    data: Path | None
    quick: bool
    compiled: bool

    def size(self, full: int, quick: int) -> int:
        return quick if self.quick else full


@dataclass(frozen=True)
class Case:
    """One piece of work.

    Attributes:
        peers: The same work done by others, by name.
        compare: Gets our result and each peer's, raises if they disagree, and returns figures.
        items: How many instances one run covers. Times are reported for one.
        peer_items: The same for the peers, if they are too slow to do them all.
        moved: The bytes that a run must at least read and write, where bandwidth is the measure.
        memory: Whether to record the peak, which is slow for runs of very many operations.
        compiles: Whether the first run includes compilation, and so never counts.
        times_itself: Whether a run returns its own seconds, as one in another process must.
    """

    name: str
    ours: Run
    peers: Mapping[str, Run] = field(default_factory=dict)
    compare: Callable[[Any, Mapping[str, Any]], Mapping[str, float] | None] | None = None
    items: int = 1
    peer_items: int | None = None
    moved: int | None = None
    memory: bool = True
    compiles: bool = False
    times_itself: bool = False


@dataclass(frozen=True)
class Row:
    """What was measured: milliseconds for one item, and the most megabytes held by tensors."""

    suite: str
    name: str
    ms: float
    megabytes: float | None
    peer_ms: Mapping[str, float]
    figures: Mapping[str, float]


def measure(suite: str, case: Case, settings: Settings) -> Row:
    seconds, result = timed(case.ours, settings, case.compiles)
    if case.times_itself:
        seconds = min(result, case.ours(), case.ours())
    peers = {name: timed(run, settings) for name, run in case.peers.items()}
    # A shared machine has slow spells, which should not fall on one side alone.
    if peers and not settings.quick and max(seconds, *[took for took, _ in peers.values()]) < 1:
        seconds = min(seconds, timed(case.ours, settings)[0])
        peers = {
            name: (min(took, timed(case.peers[name], settings)[0]), answer)
            for name, (took, answer) in peers.items()
        }
    results = {name: answer for name, (_, answer) in peers.items()}
    figures = dict((case.compare and case.compare(result, results)) or {})
    if case.moved:
        figures["share of copy bandwidth"] = case.moved / seconds / copy_bandwidth(settings)
    weighed = case.memory and settings.device.type in ("cpu", "cuda")  # Others report no peak.
    peak = peak_bytes(case.ours, settings.device) / 1e6 if weighed else None
    each = case.peer_items or case.items
    peer_ms = {name: 1e3 * taken / each for name, (taken, _) in peers.items()}
    return Row(suite, case.name, 1e3 * seconds / case.items, peak, peer_ms, figures)


def timed(run: Run, settings: Settings, warm_up: bool = False) -> tuple[float, Any]:
    """The best of at least three runs and 0.25 seconds. A very long first run stands alone.

    On a CPU the clock is the process's own time, which other programs disturb least.
    """

    def clock() -> float:
        if settings.device.type == "cpu":
            return time.process_time()
        torch.zeros((), device=settings.device).item()  # Reading waits for all earlier work.
        return time.perf_counter()

    def once() -> tuple[float, Any]:
        start = clock()
        result = run()
        return max(clock() - start, 1e-9), result

    first, result = once()
    if settings.quick or (first > 4 and not warm_up):
        return first, result
    times, deadline = [first], time.perf_counter() + 0.25
    while len(times) < 3 or time.perf_counter() < deadline:
        times.append(once()[0])
    return min(times), result


def peak_bytes(run: Run, device: torch.device) -> int:
    """The most that tensors made during one run held at once."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        run()
        return torch.cuda.max_memory_allocated(device) - before
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # Or the profiler announces each start.
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        run()
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    held = peak = 0
    for event in sorted(events, key=lambda event: event.start_ns()):
        held += event.nbytes()
        peak = max(peak, held)
    return peak


_BANDWIDTHS: dict[Settings, float] = {}


def copy_bandwidth(settings: Settings) -> float:
    """Bytes read and written in a second by a copy that is far larger than any cache."""
    if settings not in _BANDWIDTHS:
        source = torch.ones(settings.size(1 << 26, 1 << 10), device=settings.device)
        target = torch.zeros_like(source)
        _BANDWIDTHS[settings] = 2 * source.nbytes / timed(lambda: target.copy_(source), settings)[0]
    return _BANDWIDTHS[settings]


def with_gradients(value: Callable[[], Tensor], parameters: Sequence[Tensor]) -> Run:
    """A forward and a backward pass, whose results :func:`same_gradients` compares."""

    def run() -> tuple[Tensor, Sequence[Tensor]]:
        found = value()
        return found.detach(), torch.autograd.grad(found, list(parameters), allow_unused=True)

    return run


def same_gradients(ours: Any, peers: Mapping[str, Any]) -> None:
    """Fail unless the values and the gradients are the same, up to float32 rounding."""
    for name, theirs in peers.items():
        torch.testing.assert_close(ours[0], theirs[0].to(ours[0]), rtol=2e-4, atol=1e-5)
        mine, other = (
            torch.cat([g.flatten() for g in run[1] if g is not None]) for run in (ours, theirs)
        )
        if not (mine - other).norm() <= 1e-2 * other.norm():
            raise AssertionError(f"the gradients differ from those of {name}")
