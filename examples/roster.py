"""Plan shifts for a generated ward from rule text: cover, skills, rest rules and soft wishes."""

from __future__ import annotations

import argparse
import sys
from dataclasses import dataclass
from pathlib import Path

import torch
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from torch import Tensor

import iltn

from .puzzles.options import positive

RULES = """
domain Shift = {off, early, late, night}
predicate works(Person, Day, one of Shift)

cover: forall d, s where s != off: at least need(d, s) n: works(n, d, s)
senior_on_duty: forall d, s where s = early | s = late: exists n where senior(n): works(n, d, s)
night_skill: forall n, d where ~night_trained(n): ~works(n, d, night)
leave: forall n, d where on_leave(n, d): works(n, d, off)
night_rest: forall n, d where d > 0: works(n, d - 1, night) -> works(n, d, night) | works(n, d, off)
late_rest: forall n, d where d > 0: works(n, d - 1, late) -> ~works(n, d, early)
weekly_hours: forall w in Week, n: at most 5 d where d // 7 = w: ~works(n, d, off)
weekly_nights: forall w in Week, n: at most 3 d where d // 7 = w: works(n, d, night)
day_of_rest: forall n, d where d >= 6: exists e where d - 6 <= e <= d: works(n, e, off)

day_off [soft=3]: forall n, d where asks_off(n, d): works(n, d, off)
disliked_shift [soft=1]: forall n, d, s where dislikes(n, s): ~works(n, d, s)
whole_weekend [soft=2]: forall n, d where d % 7 = 6: works(n, d - 1, off) <-> works(n, d, off)
"""
SHIFTS = ("off", "early", "late", "night")
OFF, EARLY, LATE, NIGHT = range(4)
FEWEST_PEOPLE = 6
_WEEKDAYS = "MTWTFSS"
_COLOURS = ("#f4f4f4", "#f6c85f", "#6fb1e4", "#3b3f8c")


@dataclass(frozen=True)
class Ward:
    """What the rules are given, under the names that they use."""

    #: ``[days, shifts]``: how many people each shift needs.
    need: Tensor
    #: Booleans ``[people]``.
    senior: Tensor
    night_trained: Tensor
    #: Booleans ``[people, days]``.
    on_leave: Tensor
    asks_off: Tensor
    #: Booleans ``[people, shifts]``.
    dislikes: Tensor

    @property
    def given(self) -> dict[str, Tensor | int]:
        return {**vars(self), "Week": len(self.need) // 7}

    def without(self, people: int) -> Ward:
        """The same needs, with the last few people gone."""
        own = {name: table[: len(self.senior) - people] for name, table in vars(self).items()}
        return Ward(**own | {"need": self.need})


def generate(people: int, weeks: int, seed: int = 0) -> Ward:
    """A ward in which many want the same weekends off, so that not every wish can be met."""
    noise, days = torch.Generator().manual_seed(seed), 7 * weeks
    person, weekend = torch.arange(people), torch.arange(days) % 7 >= 5
    need = torch.tensor([0, people // 4, people // 5, people // 6]).repeat(days, 1)
    # One person in six is away for three days.
    first = torch.randint(days - 2, (people, 1), generator=noise)
    away = (
        (person % 6 == 5)[:, None]
        & (first <= torch.arange(days))
        & (torch.arange(days) < first + 3)
    )
    asks_off = torch.rand(people, days, generator=noise) < torch.where(weekend, 0.45, 0.1)
    disliked = torch.tensor([NIGHT, NIGHT, EARLY, LATE])[
        torch.randint(4, (people,), generator=noise)
    ]
    return Ward(
        need=need,
        senior=person < (people + 1) // 2,
        night_trained=person % 3 != 0,
        on_leave=away,
        asks_off=asks_off & ~away,
        dislikes=disliked[:, None] == torch.arange(len(SHIFTS)),
    )


def plan(ward: Ward) -> tuple[iltn.Solution, iltn.Report]:
    """The roster whose broken wishes cost least, and its audit."""
    kb = iltn.parse(RULES)
    solution = iltn.Reasoner(kb).solve(torch.zeros(*ward.on_leave.shape, len(SHIFTS)), ward.given)
    return solution, kb.check(works=solution.truths, **ward.given)


def why_not(ward: Ward) -> iltn.Conflict:
    """The rules, days and people that leave an understaffed ward with no roster."""
    logits = torch.zeros(*ward.on_leave.shape, len(SHIFTS))
    return iltn.Reasoner(iltn.parse(RULES)).conflict(logits, ward.given)


def as_text(shifts: Tensor) -> str:
    """A line for each person, with a letter for each day, from ``shifts [people, days]``."""
    lines = [" " * 11 + " ".join([_WEEKDAYS] * (shifts.shape[1] // 7))]
    for person, row in enumerate(shifts):
        weeks = ("".join(".ELN"[shift] for shift in week) for week in row.view(-1, 7).tolist())
        lines.append(f"person {person:<3} {' '.join(weeks)}")
    return "\n".join(lines)


def draw(shifts: Tensor, broken: list[tuple[int, int]]) -> Figure:
    """The roster, with a cross at each person and day of a broken wish."""
    people, days = shifts.shape
    figure = Figure(figsize=(max(2 + 0.3 * days, 6), 1.5 + 0.25 * people), layout="constrained")
    axes = figure.subplots()
    colours = ListedColormap(_COLOURS)
    axes.pcolormesh(
        range(days),
        range(people),
        shifts.numpy(),
        cmap=colours,
        vmin=OFF,
        vmax=NIGHT,
        edgecolors="white",
    )
    crosses = axes.scatter(
        [day for _, day in broken],
        [n for n, _ in broken],
        marker="x",
        color="#e02020",
        label="broken wish",
    )
    axes.vlines(torch.arange(7, days, 7).numpy() - 0.5, -0.5, people - 0.5, color="black")
    axes.set_xticks(range(days), list(_WEEKDAYS * (days // 7)))
    axes.set(yticks=range(people), ylabel="person", ylim=(people - 0.5, -0.5))
    keys = [Patch(color=colour, label=name) for name, colour in zip(SHIFTS, _COLOURS, strict=True)]
    figure.legend(handles=[*keys, crosses], loc="outside upper center", ncols=5, frameon=False)
    return figure


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m examples.roster", description=__doc__)
    parser.add_argument("--people", type=positive, default=24)
    parser.add_argument("--weeks", type=positive, default=4)
    parser.add_argument("--absent", type=int, default=0, help="leave the ward this many short")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--picture", type=Path, default=Path("out/roster.png"))
    options = parser.parse_args(arguments)
    if options.people < FEWEST_PEOPLE:
        parser.error(f"three shifts a day need at least {FEWEST_PEOPLE} people")
    if not 0 <= options.absent < options.people:
        parser.error(f"--absent must be from 0 to {options.people - 1}, got {options.absent}")

    ward = generate(options.people, options.weeks, options.seed).without(options.absent)
    solution, report = plan(ward)
    if solution.status == iltn.Status.NO_SOLUTION:
        print("No roster obeys the rules.", conflict := why_not(ward))
        print(f"rules in conflict: {len(conflict.rules)}")
        return
    if not solution.solved:
        parser.exit(1, "no roster was found in time\n")
    print(as_text(solution.assignment))
    wishes = list(report.rows())
    for wish in wishes:
        print(f"{wish['rule']}: person {wish['n']}, day {wish['d']}, cost {wish['cost']:g}")
    try:
        options.picture.parent.mkdir(parents=True, exist_ok=True)
        draw(solution.assignment, [(w["n"], w["d"]) for w in wishes]).savefig(options.picture)
    except (OSError, ValueError) as error:
        parser.exit(2, f"{options.picture}: {getattr(error, 'strerror', error)}\n")
    verdict = "is proved" if solution.optimal else "is not proved"
    print(f"saved {options.picture}; the roster {verdict} to be the best", file=sys.stderr)
    print(f"cost of broken wishes: {float(report.cost):g}")


if __name__ == "__main__":
    main()
