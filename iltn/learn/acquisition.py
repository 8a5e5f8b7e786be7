"""Constraint acquisition: the hard rules that valid examples obey."""

from __future__ import annotations

import math
import operator

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from ..logic import Predicate, Signature
from .distinct import all_different_groups
from .labels import label_rules
from .rules import LearnedRules

#: Every pair of variables is counted, in tables of this side.
MOST_VARIABLES = 4096


def constraints(
    examples: Tensor | ArrayLike,
    values: int | None = None,
    *,
    noise: float = 0.01,
    predicate: str | None = None,
    progress: bool = True,
) -> LearnedRules:
    """The rules that valid examples obey, and that chance does not explain.

    >>> animal = torch.arange(300) % 3  # none, a cat or a dog
    >>> print(constraints(torch.stack([animal > 0, animal == 1, animal == 2], 1)))
    predicate label(3)
    kinds_of_0: label(0) <-> label(1) | label(2)
    count1: at most 1 of {label(1), label(2)}

    With ``values``, it finds groups of variables that are all different. Without, it finds
    implications, exclusions and counts among labels. If chance explains all that the examples
    have in common, the result has no rules.

    Args:
        examples: Integers ``[N, *variables]`` from 0, or Booleans ``[N, *labels]``. An entry of
            -1 or NaN is unknown.
        values: How many values each variable has. Leave it out for labels.
        noise: The largest share of entries that may be wrong. With 0, no rule has an exception.
        predicate: The name of the predicate. The default is ``value [*variables, values]``, which
            is one-of, or ``label [*labels]``.
        progress: Whether long work shows a bar on stderr.
    """
    if not 0 <= noise <= 0.1:
        raise ValueError(f"noise is a share of the entries, from 0 to 0.1; got {noise!r}")
    table = _checked(examples, values)
    shape, rows = tuple(table.shape[1:]), table.flatten(1).numpy()
    if values is None:
        signature = Signature(predicate or "label", shape)
        findings = label_rules(rows, signature, noise, progress)
    else:
        signature = Signature(predicate or "value", (*shape, int(values)), one_of=True)
        findings = all_different_groups(rows, signature, noise, progress)
    declaration = Predicate(signature.name, *signature.shape, one_of=signature.one_of)
    learned = LearnedRules(findings, [declaration])
    return learned.to(examples.device) if isinstance(examples, Tensor) else learned


def _checked(examples: Tensor | ArrayLike, values: int | None) -> Tensor:
    """The examples as integers on the CPU, with -1 for what is unknown."""
    if values is not None and operator.index(values) < 2:
        raise ValueError(f"a variable needs at least 2 values, got values={values}")
    try:
        table = examples if isinstance(examples, Tensor) else torch.from_numpy(np.array(examples))
    except (TypeError, ValueError) as error:
        raise ValueError(f"examples must be a table of numbers or Booleans: {error}") from None
    table = table.detach().cpu()
    if table.dim() < 2 or len(table) < 2 or math.prod(table.shape[1:]) < 2:
        raise ValueError(
            "rules need at least 2 examples of at least 2 variables, as [examples, variables]; "
            f"got shape {list(table.shape)}"
        )
    if (count := table[0].numel()) > MOST_VARIABLES:
        raise ValueError(f"the examples have {count:,} variables; the limit is {MOST_VARIABLES:,}")
    if table.is_floating_point():
        table = table.masked_fill(table.isnan(), -1)
        if (broken := table.frac() != 0).any():
            raise ValueError(f"examples must be whole numbers, got {table[broken][0].item():g}")
    elif not table.dtype.is_signed:
        table = table.to(torch.int8 if table.dtype == torch.bool else torch.int64)
    if len(outside := ((table < -1) | (table >= (values or 2))).nonzero()):
        found = f"example {int(outside[0, 0])} has {int(table[tuple(outside[0])])}"
        raise ValueError(
            f"labels are 0 or 1, or -1 if unknown, but {found}; for variables, give values="
            if values is None
            else f"values count from 0 to {values - 1}, with -1 for unknown, but {found}"
        )
    if (table < 0).all():
        raise ValueError("every entry of the examples is unknown")
    return table.to(torch.int8 if values is None else torch.int32)
