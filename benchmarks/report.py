"""Rows as a Markdown table, as JSON and as a plot."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from matplotlib.figure import Figure

from .measure import Row

HEADER = (
    "| Suite | Case | ms | MB | Peers: ms (our speed-up) | Figures |\n|---|---|---|---|---|---|"
)


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def line(row: Row) -> str:
    peers = (f"{name} {_number(ms)} ({_number(ms / row.ms)}x)" for name, ms in row.peer_ms.items())
    figures = (f"{name} {share:.1%}" for name, share in row.figures.items())
    memory = "" if row.megabytes is None else _number(row.megabytes)
    cells = [row.suite, row.name, _number(row.ms), memory, "; ".join(peers), "; ".join(figures)]
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def write(rows: Sequence[Row], machine: dict[str, str], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    results = {"machine": machine, "rows": [asdict(row) for row in rows]}
    (folder / "results.json").write_text(json.dumps(results, indent=1), encoding="utf-8")
    (folder / "results.md").write_text("\n".join([HEADER, *map(line, rows), ""]), encoding="utf-8")
    for suite in dict.fromkeys(row.suite for row in rows if row.peer_ms):
        _plot([row for row in rows if row.suite == suite and row.peer_ms]).savefig(
            folder / f"{suite}.png"
        )


def _plot(rows: Sequence[Row]) -> Figure:
    figure = Figure(figsize=(9, 1.2 + 0.25 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for peer in dict.fromkeys(peer for row in rows for peer in row.peer_ms):
        places = [place for place, row in enumerate(rows) if peer in row.peer_ms]
        axes.scatter([rows[i].peer_ms[peer] / rows[i].ms for i in places], places, label=peer)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_yticks(range(len(rows)), [row.name for row in rows])
    axes.set(xscale="log", xlabel="how many times faster iltn is", ylim=(len(rows) - 0.5, -0.5))
    axes.grid(axis="y", alpha=0.3)
    figure.legend(loc="outside upper center", ncols=3)
    return figure
