import pytest

from iltn.search import narrow, solver


@pytest.fixture
def only(monkeypatch):
    """Leave one way to settle a sample that has evidence."""

    def force(way):
        if way != "circuit":
            monkeypatch.setattr(narrow.Circuits, "may_fit", lambda self, grounded: False)
        for limit in ("BRIEF_ROUNDS", "FEW_ROUNDS"):
            monkeypatch.setattr(solver, limit, 10**6 if way == "search" else 0)

    return force
