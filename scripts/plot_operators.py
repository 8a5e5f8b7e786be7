"""Draws the figures of the page on semantics: ``python scripts/plot_operators.py``."""

import math
from pathlib import Path

import matplotlib.pyplot as plt
import torch

import iltn

IMAGES = Path(__file__).parent.parent / "docs" / "images"
SEMANTICS = {"product": iltn.Product, "Łukasiewicz": iltn.Lukasiewicz, "Gödel": iltn.Godel}


def connective(text: str, file: str, *, residuated: bool = False) -> None:
    """A connective's value and both its derivatives, under each semantics."""
    steps = torch.linspace(0.005, 0.995, 100)
    b, a = (grid.clone().requires_grad_() for grid in torch.meshgrid(steps, steps, indexing="ij"))
    figure, rows = plt.subplots(
        3, 3, figsize=(8, 7), sharex=True, sharey=True, layout="constrained"
    )
    for row, (name, kind) in zip(rows, SEMANTICS.items(), strict=True):
        value = iltn.parse(text, semantics=kind(residuated=residuated))(a=a, b=b).value
        slopes = torch.autograd.grad(value.sum(), [a, b], materialize_grads=True)
        for axes, table in zip(row, [value.detach(), *slopes], strict=True):
            image = axes.imshow(
                table, origin="lower", extent=(0, 1, 0, 1), cmap="RdBu_r", vmin=-1, vmax=1
            )
        row[0].set_ylabel(f"{name}\nb")
    for top, bottom, title in zip(rows[0], rows[-1], [text, "∂ / ∂a", "∂ / ∂b"], strict=True):
        top.set_title(title)
        bottom.set_xlabel("a")
    figure.colorbar(image, ax=rows, shrink=0.6, extend="both" if residuated else "neither")
    figure.savefig(IMAGES / file, dpi=80)


def quantifiers(file: str) -> None:
    """Each quantifier over five truths, as one of them varies."""
    varied = torch.linspace(0.005, 0.995, 200, requires_grad=True)
    truths = torch.cat([varied[:, None], torch.tensor([0.3, 0.5, 0.6, 0.7]).expand(200, 4)], 1)
    figure, rows = plt.subplots(2, 2, figsize=(8, 5.5), sharex=True, layout="constrained")
    for (values, slopes), quantifier in zip(rows.T, ["forall", "exists"], strict=True):
        for p in (1, 2, 6, math.inf):
            value = iltn.parse(f"{quantifier} x: a(x)", p=p)(a=truths).value
            (slope,) = torch.autograd.grad(value.sum(), varied, retain_graph=True)
            values.plot(varied.detach(), value.detach(), label=f"p = {p}")
            slopes.plot(varied.detach(), slope)
        values.set(title=f"{quantifier} over a, 0.3, 0.5, 0.6, 0.7", ylabel="value")
        slopes.set(xlabel="a", ylabel="∂ / ∂a")
    rows[0, 0].legend()
    figure.savefig(IMAGES / file, dpi=80)


if __name__ == "__main__":
    connective("a & b", "conjunction.png")
    connective("a -> b", "implication.png")
    connective("a -> b", "residuum.png", residuated=True)
    quantifiers("quantifiers.png")
