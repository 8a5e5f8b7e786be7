import pytest

from iltn.search import narrow, solver


@pytest.fixture
def only(monkeypatch):
    """Leave one way to settle a sample that has evidence."""

    def force(way):
        if way != "circuit":
            monkeypatch.setattr(narrow, "is_plainly_wide", lambda grounded: True)
        monkeypatch.setattr(solver, "BRIEF_STEPS", 10**6 if way == "search" else 0)
        monkeypatch.setattr(solver, "BRIEF_CELLS", 0)

    return force
