"""Every scenario gives what the CPU gives: on the stand-in, and on CUDA and MPS where they are."""

import itertools
import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tests.devices import stand_in
from tests.devices.harness import PLACEMENTS, assert_same, outcome, scenarios

SCENARIOS = scenarios()
PRESENT = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
needs_stand_in = pytest.mark.skipif(not stand_in.AVAILABLE, reason="this torch cannot add a device")


def python(*arguments):
    root = Path(__file__).parents[2]
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=1200)


@needs_stand_in
def test_every_scenario_on_the_stand_in(tmp_path):
    done = python("-m", "tests.devices", "--report", tmp_path / "report.json")
    assert done.returncode == 0, done.stdout + done.stderr
    assert json.loads((tmp_path / "report.json").read_bytes()) == {name: [] for name in SCENARIOS}


@pytest.mark.parametrize(
    ("kind", "name", "placement"),
    [*itertools.product([kind for kind in PRESENT if PRESENT[kind]], SCENARIOS, PLACEMENTS)],
)
def test_a_scenario_on_a_real_device(kind, name, placement):
    scenario = SCENARIOS[name]
    assert_same(outcome(scenario, torch.device(kind), placement), outcome(scenario))


@needs_stand_in
def test_the_stand_in_refuses_what_real_devices_refuse():
    done = python("-m", "tests.devices.refusals")
    assert done.stdout.split() == ["refused"] * 9, done.stdout + done.stderr


@needs_stand_in
def test_the_benchmarks_run_on_the_stand_in(tmp_path):
    suites = ["formulas", "labels", "likelihood", "training"]  # The stand-in is too slow for all.
    done = python("-m", "tests.devices.run_benchmarks", "--out", tmp_path, "--suites", *suites)
    assert done.returncode == 0, done.stderr
    rows = json.loads((tmp_path / "results.json").read_bytes())["rows"]
    assert {row["suite"] for row in rows} == set(suites)
