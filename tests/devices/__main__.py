"""Run the scenarios on the stand-in accelerator, and print the failures.

python -m tests.devices [PART OF A SCENARIO'S NAME]
"""

import argparse
import json
import sys
import traceback
from pathlib import Path

from tests.devices import stand_in
from tests.devices.harness import assert_same, outcome, scenarios

#: Each rule with a placement. Without float64 the library takes other paths, so both are run.
TRIALS = [("cuda", "moved"), ("mps", "default"), ("cuda", "bystander")]


def failures(scenario, device):
    expected = outcome(scenario)
    for rule, placement in TRIALS:
        stand_in.Rules.float64 = rule == "cuda"
        try:
            assert_same(outcome(scenario, device, placement), expected)
        except Exception:
            yield f"under the rule of {rule}, {placement}:\n{traceback.format_exc()}"


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.devices", description=__doc__)
    parser.add_argument("only", nargs="?", default="")
    parser.add_argument("--report", type=Path, help="write each scenario's failures here, as JSON")
    options = parser.parse_args()
    device, report = stand_in.install(), {}
    for name, scenario in scenarios().items():
        if options.only in name:
            try:
                report[name] = list(failures(scenario, device))
            except Exception:
                report[name] = [f"on the CPU:\n{traceback.format_exc()}"]
            print(f"{name}: {'FAILED' if report[name] else 'ok'}", *report[name], sep="\n")
    if options.report:
        options.report.write_text(json.dumps(report), encoding="utf-8")
    return any(report.values()) or not report


if __name__ == "__main__":
    sys.exit(main())
