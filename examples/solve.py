"""Solve files of Sudoku, KenKen (JSON lines), CNF or WCNF, and print a line for each instance."""

from __future__ import annotations

import argparse
import math
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor
from tqdm import tqdm

import iltn

from .puzzles.dimacs import Cnf, Wcnf, parse_cnf, parse_wcnf
from .puzzles.formats import kind_of
from .puzzles.grids import clue_logits
from .puzzles.kenken_file import KenKen, parse_kenken
from .puzzles.options import positive
from .puzzles.sudoku_file import SYMBOLS, NoSudokuError, Sudoku, parse_sudoku
from .puzzles.text import read_text

Instance = Sudoku | KenKen | Cnf

# Logits are made for this many atoms at a time, so that a file of any length fits in memory.
_ATOMS_AT_ONCE = 1 << 24
_VERDICTS = {iltn.Status.NO_SOLUTION: "no solution", iltn.Status.OUT_OF_BUDGET: "unsolved"}


@dataclass(frozen=True)
class Batch:
    """Instances that share their rules, by their positions in the input."""

    positions: list[int]
    kb: iltn.KnowledgeBase
    logits: Tensor
    given: dict[str, Tensor] | None = None


def read_instances(path: Path) -> list[Instance]:
    """Read a file of whichever kind its suffix or its content shows it to be."""
    text = read_text(path)
    kind = kind_of(text, path)
    if kind == "cnf":
        return [parse_cnf(text)]
    if kind == "wcnf":
        return [parse_wcnf(text)]
    if kind == "kenken":
        return list(parse_kenken(text))
    try:
        return list(parse_sudoku(text))
    except NoSudokuError:
        raise ValueError("found no Sudoku grid, KenKen object or 'p cnf' header") from None


def batches(instances: list[Instance], strategies: iltn.kb.Tier) -> Iterator[Batch]:
    """Gather the grids of each kind and size. Every formula has rules of its own."""
    sudokus: dict[int, dict[int, Sudoku]] = defaultdict(dict)
    kenkens: dict[int, dict[int, KenKen]] = defaultdict(dict)
    for position, instance in enumerate(instances):
        if isinstance(instance, Sudoku):
            sudokus[instance.size][position] = instance
        elif isinstance(instance, KenKen):
            kenkens[instance.size][position] = instance
        else:
            yield Batch([position], *_as_rules(instance))
    for size, grids in sudokus.items():
        kb = iltn.kb.sudoku(size, strategies=strategies)
        for positions in _chunks(list(grids), size):
            clues = torch.tensor([grids[position].cells for position in positions])
            yield Batch(positions, kb, clue_logits(clues.reshape(-1, size, size)))
    for size, caged in kenkens.items():
        kb = iltn.kb.kenken(size, strategies=strategies)
        for positions in _chunks(list(caged), size):
            cages = iltn.kb.pack_cages(size, [caged[position].cages for position in positions])
            logits = torch.zeros(len(positions), size, size, size)
            yield Batch(positions, kb, logits, {"cages": cages})


def _as_rules(formula: Cnf) -> tuple[iltn.KnowledgeBase, Tensor]:
    """A soft literal is a logit. Any other soft clause gets an excuse, which costs its weight."""
    clauses = list(formula.clauses)
    logits = [0] * max(formula.variables, 1)  # Preprocessors write "p cnf 0 0".
    for weight, clause in formula.soft if isinstance(formula, Wcnf) else ():
        if len(clause) == 1:
            logits[abs(clause[0]) - 1] += weight if clause[0] > 0 else -weight
        else:
            logits.append(-weight)
            clauses.append([*clause, len(logits)])
    return iltn.kb.clauses(clauses, len(logits)), torch.tensor([logits], dtype=torch.float64)


def _chunks(positions: list[int], size: int) -> Iterator[list[int]]:
    length = math.ceil(_ATOMS_AT_ONCE / size**3)
    return (positions[start : start + length] for start in range(0, len(positions), length))


def spell(instance: Instance, values: list[int]) -> str:
    """A grid's symbols row by row, or a formula's signed literals."""
    if isinstance(instance, Cnf):
        truths = enumerate(values[: instance.variables], 1)
        return " ".join(str(number if true else -number) for number, true in truths)
    symbols = instance.symbols if isinstance(instance, Sudoku) else SYMBOLS
    return "".join(symbols[value] for value in values)


def solve(
    instances: list[Instance], options: argparse.Namespace, progress: Callable[[int], object]
) -> tuple[list[str], int, dict[int, float]]:
    """The line for each instance, how many were solved without a retraction, and for each
    answer how far it may be from the best."""
    lines, direct, gaps = [""] * len(instances), 0, dict[int, float]()
    for batch in batches(instances, options.strategies):
        solution = iltn.Reasoner(batch.kb).solve(
            batch.logits,
            batch.given,
            search=options.search,
            seed=options.seed,
            progress=progress,
            budget=options.budget,
            seconds=options.seconds,
        )
        direct += int((solution.solved & (solution.retractions == 0)).sum())
        answers = solution.assignment.flatten(1).tolist()
        statuses = solution.status.tolist()
        for position, status, values in zip(batch.positions, statuses, answers, strict=True):
            lines[position] = _VERDICTS.get(status) or spell(instances[position], values)
        found = zip(batch.positions, solution.gap.tolist(), statuses, strict=True)
        gaps |= {position: gap for position, gap, status in found if status not in _VERDICTS}
    return lines, direct, gaps


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m examples.solve", description=__doc__)
    parser.add_argument("files", type=Path, nargs="+", metavar="FILE", help="- is standard input")
    parser.add_argument("--strategies", choices=["easy", "moderate", "hard"], default="easy")
    parser.add_argument("--budget", type=positive, help="steps an instance may take")
    parser.add_argument("--seconds", type=float, help="for each formula, or all grids of a size")
    parser.add_argument("--no-search", dest="search", action="store_false", help="never retract")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(arguments)
    if options.seconds is not None and not options.seconds > 0:
        parser.error(f"--seconds must be positive, got {options.seconds:g}")

    instances: list[Instance] = []
    for path in options.files:
        try:
            instances += read_instances(path)
        except (OSError, ValueError) as error:
            parser.exit(2, f"{path}: {getattr(error, 'strerror', error)}\n")

    start, total = time.perf_counter(), len(instances)
    with tqdm(total=total, disable=None, leave=False) as bar:
        lines, direct, gaps = solve(instances, options, bar.update)
    seconds = time.perf_counter() - start
    print("\n".join(lines))
    impossible, unsolved = map(lines.count, _VERDICTS.values())
    solved = total - impossible - unsolved
    print(
        f"solved {solved} of {total} in {seconds:.2f} s: {direct / total:.1%} with no retraction, "
        f"{solved / total:.1%} with search; {impossible} with no solution, {unsolved} unsolved",
        file=sys.stderr,
    )
    for position, gap in sorted(gaps.items()):
        if isinstance(formula := instances[position], Wcnf):
            if gap:
                print(f"line {position + 1} may cost up to {gap:g} too much", file=sys.stderr)
            print(f"cost: {formula.cost(map(int, lines[position].split()))}")


if __name__ == "__main__":
    main()
