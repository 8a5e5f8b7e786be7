"""From rule text to a knowledge base."""

from __future__ import annotations

from .algebra.semantics import Semantics, as_semantics
from .knowledge import KnowledgeBase
from .syntax.formulas import as_exponent
from .syntax.tokens import ParseError
from .text import RuleFile


def parse(
    text: str, *, semantics: str | Semantics | None = None, p: float | None = None
) -> KnowledgeBase:
    """Read rules, one to a line or running over several.

    >>> import torch
    >>> kb = parse("cats: forall x: cat(x) -> animal(x)", p=1)
    >>> kb(cat=torch.tensor([1.0, 0.5]), animal=torch.tensor([1.0, 0.0])).axioms
    {'cats': tensor(0.7500)}

    Args:
        text: Rules, declarations and comments.
        semantics: As for :class:`KnowledgeBase`. It overrides a ``using`` line.
        p: Likewise.

    Raises:
        ParseError: With the line and column, or the name of the rule, that is at fault.
    """
    if not isinstance(text, str):
        raise TypeError(f"parse takes the text of the rules, got {type(text).__name__}")
    semantics = None if semantics is None else as_semantics(semantics)
    p = None if p is None else as_exponent(p)
    file = RuleFile(text)
    try:
        return KnowledgeBase(
            file.rules(),
            semantics=semantics or file.semantics,
            p=p or file.p,
            weights=file.weights,
            costs=file.costs,
            declarations=file.declarations,
        )
    except ParseError:
        raise
    except ValueError as error:
        raise ParseError(str(error)) from None
