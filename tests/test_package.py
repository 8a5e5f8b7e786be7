import ast
import json
import subprocess
import sys
from pathlib import Path

import pytest

import iltn
from benchmarks.__main__ import SUITES, main

PACKAGE = Path(iltn.__file__).parent


def test_importing_loads_nothing_heavy():
    code = "import sys, torch; old = set(sys.modules); import iltn; print(*set(sys.modules) - old)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True, cwd=PACKAGE.parent
    )
    assert "iltn.reasoner" in loaded.stdout.split()
    assert not {"torch._dynamo", "sympy", "hypothesis"} & set(loaded.stdout.split())


@pytest.mark.parametrize(
    ("part", "barred"), [("logic", {"kb", "reasoner"}), ("kb", {"reasoner"}), ("reasoner", {"kb"})]
)
def test_parts_import_only_downwards(part, barred):
    for path in (PACKAGE / part).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom):
                assert not barred & set((node.module or "").split(".")), path


@pytest.mark.parametrize("suite", SUITES)
def test_benchmarks_agree_with_their_peers(suite, tmp_path):
    main(["--quick", "--suites", suite, "--out", str(tmp_path)])
    rows = json.loads((tmp_path / "results.json").read_text(encoding="utf-8"))["rows"]
    assert rows
    table = (tmp_path / "results.md").read_text(encoding="utf-8").replace(r"\|", "|")
    assert all(row["name"] in table for row in rows)
