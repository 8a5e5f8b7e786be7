"""The counterparts of the paper's five figures."""

from __future__ import annotations

from pathlib import Path
from statistics import fmean

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from sklearn.manifold import TSNE
from torch import Tensor

from .data import AXES
from .scoring import Scores

# For each model, its scores on each test set.
Results = dict[str, dict[str, Scores]]
# For each model, embeddings [N, 64] of test glyphs, and their digits [N].
Embeddings = dict[str, tuple[Tensor, Tensor]]

STYLES = {
    "grounding_only": ("grounding-only LTN", "#d55e00"),
    "paper_preset": ("paper's recipe", "#999999"),
    "untrained_refine": ("untrained step", "#e69f00"),
    "full": ("full iLTN, the loop alone", "#0072b2"),
    "search": ("with search", "#56b4e9"),
    "reasoning_only": ("reasoning-only iLTN", "#009e73"),
}
_COMPARED = ("grounding_only", "paper_preset", "full", "search")


def draw_all(results: Results, embeddings: Embeddings, folder: Path) -> None:
    """Save each figure for which there are results."""
    axes = [axis for axis in AXES if axis in results["full"]]
    figures = {"4_summary": summary(results, axes), "5_ablation": ablation(results, axes)}
    if "entity" in axes:
        figures["1_entity"] = entity(results, embeddings)
    if "relational" in axes:
        figures["2_relational"] = relational(results)
    if "rule" in axes:
        figures["3_rule"] = rule(results)
    for name, figure in figures.items():
        figure.savefig(folder / f"figure{name}.png", dpi=90)


def entity(results: Results, embeddings: Embeddings) -> Figure:
    """Where each model puts seen and unseen digits, and how many grids it solves."""
    figure, panels = _figure("Entity: trained on 0-4, tested on 5-9", len(embeddings) + 1)
    for panel, (model, (vectors, digits)) in zip(panels, embeddings.items(), strict=False):
        perplexity = min(30, len(digits) / 4)
        points = TSNE(perplexity=perplexity, random_state=0).fit_transform(vectors.numpy())
        for digit in np.unique(digits):
            own = points[digits.numpy() == digit]
            marker = "o" if digit < 5 else "x"
            panel.scatter(own[:, 0], own[:, 1], s=12, color=f"C{digit}", marker=marker)
            box = {"facecolor": "white", "edgecolor": f"C{digit}", "boxstyle": "circle"}
            centre = tuple(np.median(own, 0))
            panel.annotate(str(digit), centre, (7, 7), textcoords="offset points", bbox=box)
        panel.margins(0.1)
        panel.set(title=f"t-SNE, {STYLES[model][0]} (• seen, × unseen)", xticks=[], yticks=[])
    names = {"entity_seen": "seen digits", "entity": "unseen digits"}
    groups = {label: (test, "solved") for test, label in names.items() if test in results["full"]}
    _bars(panels[-1], results, _COMPARED, groups, "grids solved")
    return figure


def relational(results: Results) -> Figure:
    """Puzzle by puzzle, how the models do on rules that they were not trained with."""
    figure, (left, right) = _figure("Relational: trained on all-different, tested on KenKen", 2)
    for model in _COMPARED:
        label, colour = STYLES[model]
        scores = results[model]["relational"]
        left.plot(sorted(scores["cells"], reverse=True), color=colour, label=label)
        right.plot(np.cumsum([0, *scores["solved"]]), color=colour)
    left.set(xlabel="puzzles, best first", ylabel="blank cells right", ylim=(-0.02, 1.02))
    left.yaxis.set_major_formatter(PercentFormatter(1))
    right.set(xlabel="puzzles tried", ylabel="puzzles solved")
    figure.legend(loc="outside lower center", ncols=len(_COMPARED), frameon=False)
    return figure


def rule(results: Results) -> Figure:
    """The spread of accuracy at each grade."""
    names = {"rule_easy": "easy", "rule_moderate": "moderate", "rule": "hard"}
    tests = [test for test in names if test in results["full"]]
    figure, panels = _figure("Rule: trained on easy Sudoku (share solved on top)", len(tests))
    for panel, test in zip(panels, tests, strict=True):
        for position, model in enumerate(_COMPARED):
            scores, colour = results[model][test], STYLES[model][1]
            parts = panel.violinplot(scores["cells"], [position], widths=0.8, showextrema=False)
            parts["bodies"][0].set(facecolor=colour, alpha=0.4)  # type: ignore[index]
            across = np.linspace(-0.2, 0.2, len(scores["cells"])) + position
            panel.scatter(across, scores["cells"], s=4, color=colour)
            panel.text(position, 1.04, f"{fmean(scores['solved']):.0%}", ha="center")
        labels = [STYLES[model][0].split(",")[0].replace(" ", "\n") for model in _COMPARED]
        panel.set_xticks(range(len(labels)), labels)
        panel.set(title=names[test], ylabel="blank cells right", ylim=(0, 1.1))
        panel.yaxis.set_major_formatter(PercentFormatter(1))
    return figure


def summary(results: Results, axes: list[str]) -> Figure:
    """Every model on every axis."""
    figure, (panel,) = _figure("Zero-shot generalisation", 1)
    figure.set_figwidth(10)
    _bars(panel, results, tuple(STYLES), {axis: (axis, "solved") for axis in axes}, "grids solved")
    return figure


def ablation(results: Results, axes: list[str]) -> Figure:
    """The full model beside the one that is given symbols."""
    figure, (left, right) = _figure("Full against reasoning-only", 2)
    models = ("full", "reasoning_only")
    measures = {"clues kept": "clues", "lines valid": "lines", "blanks right": "cells"}
    groups = {label: (axes[-1], measure) for label, measure in measures.items()}
    _bars(left, results, models, groups, f"mean on the {axes[-1]} axis")
    # Failures, since the counts of solved puzzles would lie on top of each other.
    for index, axis in enumerate(axes):
        for model, style in zip(models, ("-", "--"), strict=True):
            failed = np.cumsum([0, *(1 - hit for hit in results[model][axis]["solved"])])
            right.plot(
                failed, style, color=f"C{3 * index + 3}", label=f"{axis}, {STYLES[model][0]}"
            )
    right.set(xlabel="puzzles tried", ylabel="puzzles failed")
    right.set_ylim(-0.5, max(5, right.get_ylim()[1]))
    right.legend(frameon=False, fontsize="small")
    return figure


def _figure(title: str, panels: int) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(4.8 * panels, 4.6), layout="constrained")
    figure.suptitle(title)
    return figure, list(figure.subplots(1, panels, squeeze=False)[0])


def _bars(
    panel: Axes,
    results: Results,
    models: tuple[str, ...],
    groups: dict[str, tuple[str, str]],
    quantity: str,
) -> None:
    """A group of bars for each (test set, measure), with a bar for each model."""
    width = 0.85 / len(models)
    for index, model in enumerate(models):
        label, colour = STYLES[model]
        heights = [fmean(results[model][test][measure]) for test, measure in groups.values()]
        positions = np.arange(len(groups)) + (index - (len(models) - 1) / 2) * width
        bars = panel.bar(positions, heights, width, color=colour, label=label)
        panel.bar_label(bars, fmt="{:.0%}", fontsize="small")
    panel.set_xticks(range(len(groups)), groups)
    panel.set(ylabel=quantity, ylim=(0, 1.08))
    panel.yaxis.set_major_formatter(PercentFormatter(1))
    columns = 3 if len(models) > 4 else 2
    panel.legend(loc="upper center", bbox_to_anchor=(0.5, -0.08), ncols=columns, frameon=False)
