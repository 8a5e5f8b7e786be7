"""The full iLTN for unseen symbols. It never names a glyph; it says which cells look the same."""

from __future__ import annotations

import math

import torch
from torch import Tensor
from torch.nn import functional as F

import iltn

from ..digits import Digits
from ..puzzles.grids import clue_logits
from ..puzzles.handwriting import has_ink, read_cells
from .data import Puzzles
from .glyphs import invent, straighten
from .models import Answers, Beliefs, Iterative, Problems, searched
from .perception import DIMENSIONS, Encoder, Same

# Cells that share a row or a column differ anyway.
SAME_SYMBOL = """
    alike:  forall r, c, s, d, v where r < s & c != d & shown(r, c) & shown(s, d):
        value(r, c, v) & value(s, d, v) -> same(r, c, s, d)
    copied: forall r, c, s, d, v where r < s & c != d & shown(r, c) & shown(s, d):
        value(r, c, v) & same(r, c, s, d) -> value(s, d, v)
"""
_GLYPHS, _COPIES = 48, 4
# How many puzzles the learned step practises on.
_PRACTICE = 512


class Matcher(Iterative):
    """Perception, a same-symbol predicate, reasoner and halting head, trained together.

    Args:
        train: The training puzzles, whose glyphs are the stuff of the invented ones.
        width: Of the encoder.
        invents: Whether to practise on invented alphabets too.
        paper: As for :class:`Iterative`.
    """

    def __init__(self, train: Puzzles, width: int, invents: bool, paper: bool) -> None:
        super().__init__(train.rules() + iltn.parse(SAME_SYMBOL), paper)
        self.encoder, self.same = Encoder(width), Same()
        shown = train.clues >= 0
        self.seen = Digits(train.cells[shown], train.clues[shown]) if invents else None

    def loss(self, batch: Puzzles, temperature: float) -> Tensor:
        embeddings, shown = self.encoder(batch.cells), batch.clues >= 0
        same = _between_clues(self.same(embeddings.flatten(1, 2)), shown)
        # One clue of each symbol carries its name. The others must be matched to it.
        showing = batch.clues.flatten(1)[..., None] == torch.arange(batch.size)
        named = (showing & (showing.cumsum(1) == 1)).any(-1).view_as(shown)
        beliefs = {"value": clue_logits(batch.clues.masked_fill(~named, -1)), "same": same}
        reasoning = self.trace_loss(
            beliefs, {"shown": shown}, {"value": batch.solutions}, temperature
        )
        if self.seen is None:
            return reasoning + self._grounding(embeddings[shown], batch.clues[shown])
        invented = self.encoder(invent(self.seen, _GLYPHS, _COPIES)).flatten(0, 1)
        return reasoning + self._grounding(invented, torch.arange(len(invented)) // _COPIES)

    def practice(self, puzzles: Puzzles) -> Problems:
        puzzles = puzzles[torch.arange(_PRACTICE) % len(puzzles)]
        parts = (self._in_new_hands(puzzles[rows]) for rows in torch.arange(_PRACTICE).split(32))
        likeness = torch.cat([self.same(embeddings.flatten(1, 2)) for embeddings in parts])
        # Likenesses between strange glyphs may all be faint.
        likeness, shown = likeness * 0.1 ** torch.rand(_PRACTICE, 1, 1), puzzles.clues >= 0
        # The answers take the naming that the first beliefs give.
        names = puzzles.solutions[torch.arange(len(puzzles)), _fullest_row(shown)].argsort(1)
        answers = names.gather(1, puzzles.solutions.flatten(1)).view_as(shown)
        beliefs = first_beliefs(likeness, shown)
        # Without a target, the step would be free to make anything of the likenesses.
        alike = answers[:, :, :, None, None] == answers[:, None, None]
        same = alike.long().masked_fill(beliefs["same"] == 0, -100)
        return beliefs, {"value": answers, "same": same}, {"shown": shown}

    def _in_new_hands(self, puzzles: Puzzles) -> Tensor:
        """Embeddings ``[N, n, n, 64]`` of the clues, each puzzle in an alphabet of its own."""
        if self.seen is None:
            distorted: Tensor = self.encoder(puzzles.distorted())
            return distorted
        glyphs: Tensor = self.encoder(invent(self.seen, _GLYPHS, _COPIES))
        alphabets = torch.rand(len(puzzles), _GLYPHS).argsort(1)
        chosen = alphabets.gather(1, puzzles.solutions.flatten(1)).view_as(puzzles.clues)
        return glyphs[chosen, torch.randint_like(chosen, _COPIES)]

    def _grounding(self, embeddings: Tensor, symbols: Tensor) -> Tensor:
        """Teach ``same`` its pairs, and draw each embedding nearest to those of its symbol."""
        other = ~torch.eye(len(symbols), dtype=torch.bool)
        alike = symbols[:, None] == symbols
        logits = self.same(embeddings)
        nearness = (10 / DIMENSIONS * embeddings @ embeddings.T).masked_fill(~other, -math.inf)
        contrast = -nearness.log_softmax(1)[alike & other].mean()
        return (
            F.softplus(-logits[alike & other]).mean() + F.softplus(logits[~alike]).mean() + contrast
        )

    def answer(self, puzzles: Puzzles, steps: int, ablate: bool) -> dict[str, Answers]:
        shown, rules = has_ink(puzzles.cells), self.reasoner.kb
        learned = first_beliefs(self.same(self.encoder(puzzles.cells).flatten(1, 2)), shown)
        answers = self.controls(rules, learned, {"shown": shown}, steps, ablate)
        if "search" in answers:
            unlearned = first_beliefs(_pixel_likeness(puzzles.cells), shown)
            answers["pixels_then_search"] = searched(rules, unlearned, {"shown": shown})
        return answers


def _between_clues(likeness: Tensor, shown: Tensor, fill: float = 0.0) -> Tensor:
    """Keep ``likeness [B, cells, cells]`` for pairs of different clues: ``[B, n, n, n, n]``."""
    flat = shown.flatten(1)
    pairs = flat[:, :, None] & flat[:, None] & ~torch.eye(flat.shape[1], dtype=torch.bool)
    return likeness.masked_fill(~pairs, fill).view(*shown.shape, *shown.shape[1:])


def first_beliefs(likeness: Tensor, shown: Tensor) -> Beliefs:
    """What the reasoner starts from, given ``likeness [B, cells, cells]`` of ``shown`` cells."""
    count, size, _ = shown.shape
    # A strange alphabet looks all alike, but only about one pair in ``size`` is the same symbol.
    # Cut midway between the pairs on either side of that share, so that ties fall clear of it.
    pairs = _between_clues(likeness, shown, math.nan).flatten(1)
    threshold = pairs.nanquantile(1 - torch.tensor([1.5, 0.5]) / size, dim=1).mean(0).nan_to_num()
    # Names are arbitrary, so the row with the most clues may as well be in order.
    names = torch.full(shown.shape, -1)
    names[torch.arange(count), _fullest_row(shown)] = torch.arange(size)
    same = _between_clues(likeness - threshold[:, None, None], shown)
    return {"value": clue_logits(names), "same": same}


def _fullest_row(shown: Tensor) -> Tensor:
    return shown.sum(2).argmax(1)


def _pixel_likeness(cells: Tensor) -> Tensor:
    """A control with nothing learned: how blurred, straightened pictures correlate."""
    blurred = read_cells(lambda images: F.avg_pool2d(straighten(images), 3, 1).flatten(1), cells)
    blurred = blurred.flatten(1, 2)
    mean = blurred.sum(1, keepdim=True) / has_ink(cells).sum((1, 2))[:, None, None]
    directions = F.normalize(blurred - mean, dim=-1)
    return 10 * directions @ directions.mT
