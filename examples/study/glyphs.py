"""Help for telling unseen glyphs apart: a standard pose, and invented alphabets to practise on.

Five digits teach a network those five digits. To learn what makes any two glyphs the same, it
needs many more, so they are made up: from pieces of the training digits, and from random strokes.
"""

from __future__ import annotations

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from ..digits import SIDE, Digits, distort

_AXIS = (2 * torch.arange(SIDE) + 1) / SIDE - 1


def straighten(images: Tensor) -> Tensor:
    """Centre each of ``images [N, 1, 28, 28]``, undo its slant, and bring it to a standard size."""
    ink = images[:, 0] + 1e-6
    ink = ink / ink.sum((1, 2), keepdim=True)

    def mean(values: Tensor) -> Tensor:
        return (ink * values).sum((1, 2))

    centre_x, centre_y = mean(_AXIS), mean(_AXIS[:, None])
    x, y = _AXIS - centre_x[:, None, None], _AXIS[:, None] - centre_y[:, None, None]
    slant = mean(x * y) / mean(y * y)
    height = mean(y * y).sqrt() / 0.42
    # Only half way to a standard width, or a 1 would become a blot.
    width = (mean((x - slant[:, None, None] * y) ** 2).sqrt() / 0.3 * height).sqrt()
    return _transform(images, [width, slant * height, centre_x, 0 * height, height, centre_y])


def invent(seen: Digits, glyphs: int, copies: int) -> Tensor:
    """New glyphs, each in several hands: ``[glyphs, copies, 1, 28, 28]``."""
    half = glyphs // 2
    return torch.cat([_spliced(seen, half, copies), _scribbled(glyphs - half, copies)])[:, :, None]


def _transform(images: Tensor, matrix: list[Tensor]) -> Tensor:
    theta = torch.stack(matrix, 1).view(-1, 2, 3)
    grid = F.affine_grid(theta, list(images.shape), align_corners=False)
    return F.grid_sample(images, grid, align_corners=False)


def _spliced(seen: Digits, glyphs: int, copies: int) -> Tensor:
    """Two digits, each turned, mirrored and bent, meet along a random line."""

    def part() -> Tensor:
        labels = seen.labels[torch.randint(len(seen), (glyphs, 1))].expand(-1, copies)
        # The copies ride as channels, so that all of them are transformed alike.
        hands = straighten(seen.images[seen.pick(labels).flatten()]).view(-1, copies, SIDE, SIDE)
        angle, mirror = 2 * math.pi * torch.rand(glyphs), torch.randn(glyphs).sign()
        cos, sin, zero = angle.cos(), angle.sin(), torch.zeros(glyphs)
        return distort(_transform(hands, [cos * mirror, -sin, zero, sin * mirror, cos, zero]))

    angle = 2 * math.pi * torch.rand(glyphs, 1, 1, 1)
    left_whole = torch.rand(glyphs, 1, 1, 1) < 0.4
    side = angle.cos() * _AXIS + angle.sin() * _AXIS[:, None] + 2 * left_whole
    return torch.lerp(part(), part(), torch.sigmoid(12 * side))


def _scribbled(glyphs: int, copies: int) -> Tensor:
    """A smooth stroke past three to six random points, which each copy places a little apart."""
    points = 2 * torch.rand(glyphs, 1, 6, 2) - 1 + 0.15 * torch.randn(glyphs, copies, 6, 2)
    length = torch.randint(3, 7, (glyphs, 1, 1)) - 0.4 + 0.25 * torch.randn(glyphs, copies, 1)
    times = torch.linspace(0, 1, 48) * length - 0.3 + 0.15 * torch.randn(glyphs, copies, 1)
    pen = (-2 * (times[..., None] - torch.arange(6)) ** 2).clamp(min=-30).softmax(-1) @ points
    extent = (pen.amax(2, keepdim=True) - pen.amin(2, keepdim=True)).amax(3, keepdim=True)
    pen = (pen - pen.mean(2, keepdim=True)) / extent * 18 + (SIDE - 1) / 2
    nib = 0.6 + 0.5 * torch.rand(glyphs, copies, 1, 1, 1)
    blots = (-(((pen[..., None] - torch.arange(SIDE)) / nib) ** 2) / 2).clamp(min=-20).exp()
    travel = pen.diff(dim=2, prepend=pen[:, :, :1]).norm(dim=3, keepdim=True)
    return torch.clamp(0.8 * (blots[..., 1, :] * travel).mT @ blots[..., 0, :] - 0.1, 0, 1)
