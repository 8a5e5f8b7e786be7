"""Rule text as a stream of tokens that know where they stand."""

from __future__ import annotations

import json
import re
from typing import NamedTuple, NoReturn

from .names import KEYWORDS, NAME

_SPELLINGS = {
    "~": "not ¬ !",
    "&": "and ∧ &&",
    "|": "or ∨ ||",
    "->": "implies → ⇒ ⟹ ⟶ ⊃ =>",
    "<-": "← ⇐ ⟵ ⟸",
    "<->": "iff ↔ ⇔ ⟺ ⟷ ≡ <=>",
    "⊕": "⊻",
    "forall": "∀",
    "exists": "∃ ∃! ∄",
    "in": "∈",
    "true": "⊤",
    "false": "⊥",
    "=": "==",
    "!=": "≠",
    "<=": "≤",
    ">=": "≥",
    "-": "−",
    "*": "×",
}
_KINDS = (
    {keyword: keyword for keyword in KEYWORDS}
    | {symbol: symbol for symbol in [*_SPELLINGS, "//", *"()[]{},:;.<>+/%"]}
    | {other: kind for kind, others in _SPELLINGS.items() for other in others.split()}
)
_PROBLEMS = {
    '"': "this quote is never closed",
    "^": "unexpected '^', which could mean two things; write & or xor",
}
_TOKEN = re.compile(
    rf"""[^\S\r\n]*(?:
        (?P<name>{NAME.pattern})
      | (?P<number>[0-9]+(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?)
      | (?P<newline>[\r\n]|\#[^\r\n]*|\ufeff|\Z)
      | (?P<quoted>"(?:[^"\\\r\n]|\\.)*")
      | (?P<symbol>∃!|<->|<=>|->|=>|[<>=!]=|//|&&|\|\||.)
    )""",
    re.VERBOSE,
)


class ParseError(ValueError):
    """Rule text that cannot be read. ``line`` and ``column`` count from 1."""

    def __init__(self, message: str, line: int = 0, column: int = 0) -> None:
        super().__init__(message)
        self.line = line
        self.column = column


class Token(NamedTuple):
    """``kind`` is ``name``, ``number``, ``end``, or the ASCII spelling of a symbol or keyword."""

    kind: str
    text: str
    offset: int
    starts_line: bool


class Tokens:
    """A cursor over the tokens of a text."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._tokens = self._scan()
        self._position = 0
        self.next = self._tokens[0]

    def _scan(self) -> list[Token]:
        tokens = []
        starts_line = True
        for match in _TOKEN.finditer(self.text):
            kind = match.lastgroup or ""
            if kind == "newline":
                starts_line = True
                continue
            text, offset = match[kind], match.start(kind)
            if kind == "quoted":
                kind, text = "name", self._unquote(text, offset)
            elif text in _KINDS:
                kind = _KINDS[text]
            elif kind == "symbol":
                self.fail_at(offset, _PROBLEMS.get(text, f"unexpected {text!r}"))
            tokens.append(Token(kind, text, offset, starts_line))
            starts_line = False
        return [*tokens, Token("end", "", len(self.text.rstrip()), True)]

    def _unquote(self, text: str, offset: int) -> str:
        try:
            return str(json.loads(text))
        except ValueError:
            self.fail_at(offset, "this quoted name has a bad escape or a control character")

    def peek(self, ahead: int) -> Token:
        """The token that many places after the next."""
        return self._tokens[min(self._position + ahead, len(self._tokens) - 1)]

    @property
    def position(self) -> int:
        """How many tokens have been taken. Set it to read some again."""
        return self._position

    @position.setter
    def position(self, position: int) -> None:
        self._position, self.next = position, self._tokens[position]

    def take(self) -> Token:
        """Move past the next token."""
        token = self.next
        if token.kind != "end":
            self._position += 1
            self.next = self._tokens[self._position]
        return token

    def accept(self, kind: str) -> bool:
        """Move past the next token if it is of this kind."""
        found = self.next.kind == kind
        if found:
            self.take()
        return found

    def accept_words(self, *words: str) -> bool:
        """Move past these words if they come next. Elsewhere they are ordinary names."""
        found = all(self.peek(ahead).text == word for ahead, word in enumerate(words))
        for _ in words if found else ():
            self.take()
        return found

    def expect(self, kind: str, wanted: str = "") -> Token:
        """Move past the next token, which must be of this kind."""
        if self.next.kind != kind:
            self.unexpected(wanted or repr(kind))
        return self.take()

    def unexpected(self, wanted: str, hint: str = "") -> NoReturn:
        """Refuse the next token."""
        found = "the end of the text" if self.next.kind == "end" else repr(self.next.text[:40])
        self.fail_at(self.next.offset, f"expected {wanted}, found {found}{hint}")

    def fail_at(self, offset: int, problem: str) -> NoReturn:
        """Raise an error that shows the place."""
        before = re.split(r"\r\n?|\n", self.text[:offset])
        line, column = len(before), len(before[-1]) + 1
        left = before[-1][-60:].lstrip().expandtabs(1)
        right = re.split(r"[\r\n]", self.text[offset : offset + 40])[0]
        picture = f"    {left}{right}\n    {' ' * len(left)}^"
        raise ParseError(
            f"line {line}, column {column}: {problem}\n{picture}", line, column
        ) from None
