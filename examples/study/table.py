"""Print a Markdown table of the percentage solved over several runs: the mean, and the range."""

from __future__ import annotations

import argparse
import json
from pathlib import Path
from statistics import fmean

from .figures import Results


def table(runs: list[Results], measure: str = "solved") -> str:
    """A row for each model and a column for each test set."""
    tests = list(dict.fromkeys(test for run in runs for test in run["full"]))
    rows = [["model", *tests], ["---"] * (1 + len(tests))]
    for model in dict.fromkeys(model for run in runs for model in run):
        rows.append([model])
        for test in tests:
            found = [run[model][test] for run in runs if test in run.get(model, {})]
            means = [fmean(scores[measure]) for scores in found if measure in scores]
            rows[-1].append(_spread([mean * (1 if measure == "steps" else 100) for mean in means]))
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _spread(values: list[float]) -> str:
    if len(set(values)) > 1:
        return f"{fmean(values):.1f} ({min(values):.1f}–{max(values):.1f})"
    return f"{values[0]:.1f}" if values else ""


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m examples.study.table", description=__doc__)
    parser.add_argument("runs", type=Path, nargs="+", metavar="DIR", help="the --out of each run")
    parser.add_argument("--measure", choices=("solved", "cells", "steps"), default="solved")
    options = parser.parse_args(arguments)
    try:
        runs = [json.loads((folder / "scores.json").read_text()) for folder in options.runs]
    except (OSError, ValueError) as error:
        parser.exit(2, f"{error}\n")
    print(table(runs, options.measure))


if __name__ == "__main__":
    main()
