import ast
import json
import subprocess
import sys
from importlib.util import resolve_name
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
    assert not {"torch._dynamo", "sympy", "hypothesis", "pysat", "highspy"} & set(
        loaded.stdout.split()
    )


LAYERS = ["logic", "ground", "exact", "search", "reasoner", "learn"]


@pytest.mark.parametrize("folder", sorted(p.parent.name for p in PACKAGE.glob("*/__init__.py")))
def test_a_folder_imports_only_those_above_it(folder):
    allowed = {"logic", "kb"} if folder == "kb" else LAYERS[: LAYERS.index(folder) + 1]
    for path in (PACKAGE / folder).rglob("*.py"):
        package = ".".join(path.parent.relative_to(PACKAGE.parent).parts)
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                base = "." * getattr(node, "level", 0) + (getattr(node, "module", "") or "")
                for alias in node.names:
                    name = f"{resolve_name(base, package)}.{alias.name}" if base else alias.name
                    root, part, *_ = f"{name}.".split(".")
                    assert root != "iltn" or part in allowed, f"{path} imports {name}"


@pytest.mark.parametrize("suite", SUITES)
def test_benchmarks_agree_with_their_peers(suite, tmp_path):
    main(["--quick", "--suites", suite, "--out", str(tmp_path)])
    rows = json.loads((tmp_path / "results.json").read_text(encoding="utf-8"))["rows"]
    assert rows
    table = (tmp_path / "results.md").read_text(encoding="utf-8").replace(r"\|", "|")
    assert all(row["name"] in table for row in rows)
