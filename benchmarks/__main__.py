"""Time the library beside its peers, check that the answers agree, and write the results."""

from __future__ import annotations

import argparse
import importlib
import platform
from pathlib import Path

import torch

from . import report
from .measure import Row, Settings, measure

SUITES = (
    "formulas",
    "operations",
    "language",
    "labels",
    "exact",
    "solving",
    "problems",
    "likelihood",
    "sequences",
    "rosters",
    "strategies",
    "training",
    "learning",
    "scaling",
    "kernels",
)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--suites", nargs="+", choices=SUITES, default=SUITES)
    parser.add_argument("--only", default="", help="run the cases whose name has this text")
    parser.add_argument("--device", type=torch.device, default=torch.device("cpu"))
    parser.add_argument("--data", type=Path, help="public data; without it, inputs are generated")
    parser.add_argument("--out", type=Path, default=Path("out/benchmarks"))
    parser.add_argument("--quick", action="store_true", help="small inputs, to check agreement")
    parser.add_argument(
        "--no-compile", dest="compiled", action="store_false", help="skip torch.compile"
    )
    options = parser.parse_args(arguments)
    if options.device.type == "cuda" and not torch.cuda.is_available():
        parser.error("--device cuda needs a GPU and a CUDA build of torch")
    if options.data and not (options.data / "sudoku").is_dir():
        parser.error(f"{options.data} has no folder sudoku; docs/performance.md gives the layout")

    torch.set_num_threads(1)
    settings = Settings(
        options.device, options.data, options.quick, options.compiled and not options.quick
    )
    device = platform.machine() if options.device.type == "cpu" else options.device.type
    if options.device.type == "cuda":
        device = torch.cuda.get_device_name(options.device)
    machine = {
        "device": device,
        "torch": str(torch.__version__),
        "python": platform.python_version(),
    }
    rows: list[Row] = []
    print(report.HEADER)
    try:
        for suite in options.suites:
            torch.manual_seed(0)
            for case in importlib.import_module(f".{suite}", __package__).cases(settings):
                if options.only in case.name:
                    rows.append(measure(suite, case, settings))
                    print(report.line(rows[-1]), flush=True)
    finally:
        report.write(rows, machine, options.out)


if __name__ == "__main__":
    main()
