"""The grammar of one formula, read by precedence climbing."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from .formulas import (
    COMPARISONS,
    And,
    Atom,
    Compare,
    Exists,
    Forall,
    Formula,
    Iff,
    Implies,
    Not,
    Or,
    Truth,
)
from .node import MAX_DEPTH
from .quantifiers import Counting
from .terms import ARITHMETIC, Apply, Arithmetic, Constant, Domain, Number, Term, Variable
from .tokens import Tokens

_LEVELS = {
    "<->": Iff.precedence,
    "->": Implies.precedence,
    "<-": Implies.precedence,
    "|": Or.precedence,
    "⊕": Or.precedence,
    "&": And.precedence,
    **dict.fromkeys(COMPARISONS, Compare.precedence),
    **ARITHMETIC,
}
#: The tokens that can be part of a term.
_IN_TERMS = {"name", "number", "(", ")", ",", *ARITHMETIC}
_TIGHTEST = max(_LEVELS.values()) + 1


class ExpressionReader:
    """Reads formulas. ``f(x)`` is read as a term, and becomes an atom where a formula is due."""

    def __init__(self, tokens: Tokens, scope: Mapping[str, Variable] | None = None) -> None:
        self.tokens = tokens
        self._scope = dict(scope or {})
        self._depth = 0
        self._in_bound = False

    def formula(self, level: int = 0) -> Formula:
        """A formula whose operators bind at least as tightly as ``level``."""
        offset = self.tokens.next.offset
        return self._as_formula(self._expression(level), offset)

    def number(self) -> float:
        """A number with no sign, or ``inf``."""
        if self.tokens.accept_words("inf"):
            return float("inf")
        return float(self.tokens.expect("number", "a number").text)

    def count(self) -> int:
        """A whole number with no sign."""
        if not self.tokens.next.text.isdigit() or len(self.tokens.next.text) > 18:
            self.tokens.unexpected("a whole number")
        return int(self.tokens.expect("number", "a whole number").text)

    def listed[Item](self, item: Callable[[], Item], closing: str) -> list[Item]:
        """Items between commas, up to and including the closing bracket."""
        items = []
        while not self.tokens.accept(closing):
            items.append(item())
            if self.tokens.next.kind != closing:
                self.tokens.expect(",", f"',' or {closing!r}")
        return items

    def term(self, level: int = 0) -> Term:
        """A term whose operators bind at least as tightly as ``level``."""
        offset = self.tokens.next.offset
        return self._as_term(self._expression(level), offset)

    def _expression(self, level: int) -> Formula | Term:
        tokens = self.tokens
        offset = tokens.next.offset
        self._depth += 1
        if self._depth > 2 * MAX_DEPTH:  # A level in parentheses counts twice here.
            tokens.fail_at(offset, f"the formula is nested more than {MAX_DEPTH} deep")
        left = self._operand()
        while _LEVELS.get(self._operator(left, level), -1) >= level:
            if tokens.next.kind == "-" and tokens.next.starts_line and isinstance(left, Formula):
                break
            left = self._infix(left, self._operator(left, level), offset)
        self._depth -= 1
        return left

    def _operator(self, left: Formula | Term, level: int) -> str:
        """The kind of the next token. ``<-`` is an arrow between formulas, and else ``<`` ``-``."""
        if self._is_xor():
            return "⊕"
        if self.tokens.next.kind != "<" or not self._is_arrow(0):
            return self.tokens.next.kind
        if isinstance(left, Formula):
            return "<-"
        must_be_term = level <= Compare.precedence and not isinstance(left, Apply | Constant)
        return "<" if must_be_term or self._number_follows(2) else "<-"

    def _is_xor(self, ahead: int = 0) -> bool:
        """``xor`` is no reserved word: it may be a variable, or a name at the start of a line."""
        word = self.tokens.peek(ahead)
        if word.text != "xor":
            return False
        after = self.tokens.peek(ahead + 1)
        if after.kind in (":", ",", "in", "where"):
            return False
        return not word.starts_line or (after.kind in ("name", "~") and not after.starts_line)

    def _number_follows(self, ahead: int) -> bool:
        """Whether what starts that many tokens ahead can only be a term, and is not compared."""
        peek, depth = self.tokens.peek, 0
        while peek(ahead).kind == "(" and peek(ahead + 1).kind != ")":
            ahead, depth = ahead + 1, depth + 1
        first, brackets = peek(ahead), depth
        numeric = first.kind in ("number", "-") or first.text in self._scope
        while (token := peek(ahead)).kind in _IN_TERMS:
            ends = token.kind in (")", ",") or (token.starts_line and token is not first)
            if ends and not depth:
                return numeric
            numeric |= token.kind in ARITHMETIC and depth <= brackets
            depth += (token.kind == "(") - (token.kind == ")")
            ahead, brackets = ahead + 1, min(brackets, depth)
        return numeric and not depth and (token.kind not in COMPARISONS or self._is_arrow(ahead))

    def _is_arrow(self, ahead: int) -> bool:
        first, second = self.tokens.peek(ahead), self.tokens.peek(ahead + 1)
        return (first.kind, second.kind, second.offset) == ("<", "-", first.offset + 1)

    def _infix(self, left: Formula | Term, kind: str, offset: int) -> Formula | Term:
        tokens = self.tokens
        level = _LEVELS[kind]
        if kind in ARITHMETIC:
            return Arithmetic(tokens.take().kind, self._as_term(left, offset), self.term(level + 1))
        if kind in COMPARISONS:
            term = self._as_term(left, offset)
            links: list[Formula] = []
            while self._operator(term, _TIGHTEST if links else 0) in COMPARISONS:
                operator, scale = tokens.take().kind, self._scale()
                link = Compare(operator, term, term := self.term(level + 1))
                links.append(link if scale is None else link.graded(scale))
            return links[0] if len(links) == 1 else And(tuple(links))
        operands = [self._as_formula(left, offset)]
        if kind in ("&", "|"):
            while tokens.accept(kind):
                operands.append(self.formula(level + 1))
            return (And if kind == "&" else Or)(tuple(operands))
        if kind == "⊕":
            tokens.take()
            return operands[0] ^ self.formula(level + 1)
        if tokens.take().kind != kind:  # The arrow came as two tokens.
            tokens.take()
        if kind == "<-":
            premise = self.formula(level + 1)
            if tokens.next.kind == "->":
                tokens.fail_at(tokens.next.offset, "'<-' and then '->' need parentheses")
            return Implies(premise, operands[0])
        return (Implies if kind == "->" else Iff)(operands[0], self.formula(level))

    def _scale(self) -> float | None:
        if not self.tokens.accept("["):
            return None
        if not self.tokens.accept_words("scale", "="):
            self.tokens.unexpected("'scale='")
        scale = self.number()
        self.tokens.expect("]")
        return scale

    def _operand(self) -> Formula | Term:
        tokens = self.tokens
        token = tokens.next
        if self._starts_counting():
            return self._counting()
        if tokens.accept("name"):
            if tokens.next.kind != "(" or tokens.next.starts_line or self._binders_follow():
                known = self._scope.get(token.text)
                return Constant(token.text) if known is None else known
            tokens.take()
            arguments = tuple(self.listed(self._argument, ")"))
            return Apply(token.text, arguments) if arguments else Atom(token.text)
        if tokens.accept("~"):
            return Not(self.formula(Not.precedence))
        if token.kind == "(" and tokens.peek(1).text in ("∀", "∃") and tokens.peek(3).kind == ")":
            return self._quantified(bracketed=tokens.accept("("))
        if token.kind in ("(", "["):
            tokens.take()
            inner = self._expression(0)
            tokens.expect(")" if token.kind == "(" else "]")
            return inner
        if tokens.accept("number"):
            return Number(int(token.text[:20]) if token.text.isdigit() else float(token.text))
        if token.kind in ("forall", "exists"):
            return self._quantified()
        if token.kind in ("true", "false"):
            return Truth(tokens.take().kind == "true")
        if tokens.accept("-"):
            return -self.term(_TIGHTEST)
        tokens.unexpected("a formula or a term")

    def _argument(self) -> Term:
        """A term, or a name that starts with digits, such as ``2008Olympics``."""
        digits, rest, after = (self.tokens.peek(ahead) for ahead in range(3))
        joined = digits.kind == "number" and rest.offset == digits.offset + len(digits.text)
        if (
            joined
            and rest.kind == "name"
            and after.kind in (",", ")")
            and rest.text not in self._scope
        ):
            return Constant(self.tokens.take().text + self.tokens.take().text)
        return self.term()

    def _starts_counting(self) -> bool:
        """Whether a counting quantifier comes next. Its words are names wherever they can be."""
        word, peek = self.tokens.next.text, self.tokens.peek
        if word not in ("at", "exactly", "between") or self._in_bound or peek(1).starts_line:
            return False
        if word == "at":
            return peek(1).text in ("least", "most")
        if peek(1).kind not in ("(", "-"):
            return peek(1).kind in ("name", "number")
        # `exactly(k)` is an atom and `exactly - 1` a term, unless a variable follows the bound.
        ahead, conjunctions = 1, int(word == "between")
        while (token := peek(ahead)).kind in ("name", "number", "(", "&", *ARITHMETIC):
            conjunctions -= token.kind == "&"
            if conjunctions < 0 or token.text in ("at", "exactly", "between"):
                return False
            ahead = self._after_brackets(ahead) if token.kind == "(" else ahead + 1
            after = peek(ahead)
            adjoins = after.kind == "name" or (after.kind == "(" and token.kind != "name")
            if token.kind in ("name", "number", "(") and adjoins:
                return not (after.starts_line or self._is_xor(ahead))
        return False

    def _after_brackets(self, ahead: int) -> int:
        """How far ahead the token is that follows the brackets which open that far ahead."""
        depth = 0
        while (kind := self.tokens.peek(ahead).kind) != "end":
            ahead, depth = ahead + 1, depth + (kind == "(") - (kind == ")")
            if not depth:
                break
        return ahead

    def _binders_follow(self) -> bool:
        """Whether the brackets after a name are those of ``exactly k (x, y):``."""
        if not self._in_bound or self.tokens.peek(2).kind not in (",", "in"):
            return False
        before, bracket = self.tokens.peek(-1), self.tokens.next
        apart = bracket.offset > before.offset + len(before.text)
        return apart and self.tokens.peek(self._after_brackets(0)).kind in (":", "where", ",")

    def _counting(self) -> Formula:
        tokens = self.tokens
        word = tokens.take().text
        word = tokens.take().text if word == "at" else word
        low = high = self._bound()
        if word == "between":
            tokens.expect("&", "'and'")
            high = self._bound()
        if tokens.next.kind in (":", "where"):
            tokens.unexpected("a bound and then a variable, as in 'at most 4 d: works(d)'")
        return Counting(
            *self._scoped(symbolic=False),
            at_least=Number(0) if word == "most" else low,
            at_most=None if word == "least" else high,
        )

    def _bound(self) -> Term:
        self._in_bound = True
        bound = self.term(Compare.precedence + 1)
        self._in_bound = False
        return bound

    def _quantified(self, bracketed: bool = False) -> Formula:
        tokens = self.tokens
        word = tokens.take()
        p = self._exponent() if tokens.accept("[") else None
        scoped = self._scoped(word.text != word.kind, bracketed)
        if word.text == "∃!":
            return Counting(*scoped, p, at_least=Number(1), at_most=Number(1))
        quantified = (Forall if word.kind == "forall" else Exists)(*scoped, p)
        return Not(quantified) if word.text == "∄" else quantified

    def _scoped(
        self, symbolic: bool, bracketed: bool = False
    ) -> tuple[tuple[tuple[Variable, ...], ...], Formula, Formula | None]:
        """A quantifier's variables, body and guard. With no colon, the body is one operand."""
        tokens = self.tokens
        binders = self._binders(pairs=True)
        if bracketed:  # As in (∀x)(...).
            tokens.expect(")")
        outer = self._scope
        self._scope = outer | {variable.name: variable for group in binders for variable in group}
        guard = self.formula() if tokens.accept("where") else None
        bare = tokens.next.kind == "name" and symbolic and tokens.peek(1).kind == "("
        if tokens.accept(":") or tokens.accept("."):
            body = self.formula()
        elif (
            bare
            or tokens.next.kind in ("(", "[", "~", "forall", "exists")
            or self._starts_counting()
        ):
            body = self.formula(_TIGHTEST)
        else:
            tokens.unexpected("':' after the variables")
        self._scope = outer
        return tuple(binders), body, guard

    def _exponent(self) -> float | str:
        tokens = self.tokens
        if not tokens.accept_words("p", "="):
            tokens.unexpected("'p='")
        named = tokens.next.kind == "name" and tokens.next.text != "inf"
        p = tokens.take().text if named else self.number()
        tokens.expect("]")
        return p

    def _binders(self, pairs: bool) -> list[tuple[Variable, ...]]:
        tokens = self.tokens
        groups: list[tuple[Variable, ...]] = []
        bare = 0  # Where the names start that the next `in` covers.
        while True:
            if pairs and tokens.accept("("):
                groups.append(tuple(variable for (variable,) in self._binders(pairs=False)))
                tokens.expect(")", "',' or ')'")
                bare = len(groups)
            else:
                groups.append((Variable(tokens.expect("name", "a variable").text),))
                if tokens.accept("in"):
                    name = tokens.expect("name", "the name of a domain").text
                    domain = None if name == "_" else Domain(name)
                    groups[bare:] = [(Variable(group[0].name, domain),) for group in groups[bare:]]
                    bare = len(groups)
            if not tokens.accept(","):
                return groups

    def _as_formula(self, node: Formula | Term, offset: int) -> Formula:
        if isinstance(node, Formula):
            return node
        if isinstance(node, Apply):
            return Atom(node.function, node.arguments)
        if isinstance(node, Constant):
            return Atom(node.name)
        what = f"the variable {node.name}" if isinstance(node, Variable) else "a number"
        self.tokens.fail_at(offset, f"expected a formula, found {what}")

    def _as_term(self, node: Formula | Term, offset: int) -> Term:
        if isinstance(node, Formula):
            self.tokens.fail_at(offset, "expected a term, found a formula")
        return node
