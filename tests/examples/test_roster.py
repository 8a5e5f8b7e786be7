import itertools
import re

import pytest

from benchmarks.rosters import cp_sat_cost
from examples import roster


def test_the_printed_roster_obeys_the_rules_and_its_wishes_add_up(tmp_path, capsys):
    picture = tmp_path / "new" / "roster.png"
    roster.main(["--people", "6", "--weeks", "1", "--picture", str(picture)])
    _, *lines, headline = capsys.readouterr().out.splitlines()
    weeks, wishes, ward = [line.split()[2] for line in lines[:6]], lines[6:], roster.generate(6, 1)
    for day, letter in itertools.product(range(7), "ELN"):
        assert letter in [week[day] for week in weeks[: 6 if letter == "N" else 3]]
    for week, away in zip(weeks, ward.on_leave, strict=True):
        assert not re.search("N[EL]|LE", week)
        assert week.count(".") >= 2
        assert week.count("N") <= 3
        assert all(week[day] == "." for day in away.nonzero())
    expected = [("day_off", n, d, 3) for n, d in ward.asks_off.nonzero() if weeks[n][d] != "."]
    for (n, week), d in itertools.product(enumerate(weeks), range(7)):
        if ward.dislikes[n, ".ELN".index(week[d])]:
            expected.append(("disliked_shift", n, d, 1))
        if d == 6 and (week[5] == ".") != (week[6] == "."):
            expected.append(("whole_weekend", n, d, 2))
    assert sorted(wishes) == sorted("{}: person {}, day {}, cost {}".format(*w) for w in expected)
    assert sum(wish[-1] for wish in expected) == cp_sat_cost(ward) > 0
    assert headline == f"cost of broken wishes: {cp_sat_cost(ward):g}"
    assert picture.read_bytes().startswith(b"\x89PNG")
    assert len(roster.RULES.strip().splitlines()) < 20


@pytest.mark.parametrize("size", [(6, 1, 1), (9, 2, 2), (12, 2, 0)])
def test_the_optimum_is_that_of_cp_sat(size):
    solution, report = roster.plan(ward := roster.generate(*size))
    assert report.ok
    assert solution.optimal
    assert report.cost == cp_sat_cost(ward)


def test_an_understaffed_ward_is_told_which_rules_clash(capsys):
    roster.main(["--people", "6", "--weeks", "1", "--absent", "2"])
    printed = capsys.readouterr().out
    # Four people with five shifts each cannot cover 21.
    assert "  weekly_hours at (n=0, w=0), (n=1, w=0), (n=2, w=0), (n=3, w=0)\n" in printed
    assert printed.count("(d=") == 21
    assert printed.endswith("rules in conflict: 2\n")
