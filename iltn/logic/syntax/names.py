"""How names are written in rule text and in messages."""

from __future__ import annotations

import difflib
import json
import re
from collections.abc import Iterable

NAME = re.compile(r"[^\W\d][\w'’]*")
KEYWORDS = frozenset(
    ["forall", "exists", "in", "where", "and", "or", "not", "implies", "iff", "true", "false"]
)


def quoted(name: str) -> str:
    """A name as rule text: bare where it can be, in double quotes otherwise."""
    if NAME.fullmatch(name) and name not in KEYWORDS:
        return name
    return json.dumps(name, ensure_ascii=False)


def numeral(value: float) -> str:
    """A setting such as ``p`` as rule text, with no needless ``.0``."""
    return repr(value).removesuffix(".0")


def suggestion(name: str, known: Iterable[str]) -> str:
    """The end of a message that offers the nearest known name, if one is near."""
    by_lower_case = {other.lower(): other for other in known if other != name}
    nearest = difflib.get_close_matches(name.lower(), by_lower_case, n=1)
    return f"; did you mean {by_lower_case[nearest[0]]!r}?" if nearest else ""
