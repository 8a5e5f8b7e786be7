"""What terms and formulas have in common."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import ClassVar, Self

MAX_DEPTH = 100
MAX_NODES = 1_000_000


class Node:
    """A node of an immutable syntax tree."""

    #: How tightly the node binds in text. A looser operand is put in parentheses.
    precedence: ClassVar[int] = 10

    @property
    def children(self) -> tuple[Node, ...]:
        """The terms and formulas directly below this one."""
        return ()

    @cached_property
    def free_variables(self) -> tuple[str, ...]:
        """The variables that no quantifier here binds, in order of appearance."""
        return tuple({name: None for child in self.children for name in child.free_variables})

    def walk(self) -> Iterator[Node]:
        """This node and all below it, from left to right. A shared one comes once."""
        pending: list[Node] = [self]
        seen = set()
        while pending:
            if id(node := pending.pop()) not in seen:
                seen.add(id(node))
                yield node
                pending.extend(reversed(node.children))

    def require_within_limits(self) -> None:
        """Refuse a tree too deep or too large to work on, without recursing into it."""
        level: list[Node] = [self]
        nodes = 0
        for _ in range(MAX_DEPTH):
            below: list[Node] = []
            for node in level:
                below.extend(node.children)
                if nodes + len(below) > MAX_NODES:
                    raise ValueError(f"the formula has more than {MAX_NODES:,} parts")
            if not below:
                return
            level, nodes = below, nodes + len(below)
        raise ValueError(f"the formula is nested more than {MAX_DEPTH} deep")

    def write(self, precedence: int = 0) -> str:
        """The node as text, in parentheses if it binds less tightly than ``precedence``."""
        text = self._text()
        return f"({text})" if self._binding() < precedence else text

    def _binding(self) -> int:
        return self.precedence

    def _text(self) -> str:
        raise NotImplementedError

    def __getstate__(self) -> dict[str, object]:
        """Its fields, without what has been worked out from them."""
        return {
            name: value
            for name, value in vars(self).items()
            if not isinstance(getattr(type(self), name, None), cached_property)
        }

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __str__(self) -> str:
        self.require_within_limits()
        return self.write()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self}>"
