"""The import direction of docs/architecture.md, and the installed package."""

import ast
import os
import shutil
import subprocess
import sys

import pytest

from s2s.__main__ import COMMANDS
from tests.helpers import ROOT

ROWS = [  # a module imports only from later rows, or from its own package
    ["__init__", "__main__", "api", *COMMANDS],
    ["cli", "serving"],
    ["training"],
    ["inference", "quality"],
    ["checkpoint"],
    ["sockeye1"],
    ["model"],
    ["data", "attention"],
    ["coverage"],
    ["rnn"],
    ["layers"],
    ["backends", "storage", "logs"],
    ["config"],
    ["errors"],
]
RANK = {name: rank for rank, row in enumerate(ROWS) for name in row}


def test_imports_go_downwards():
    for path in ROOT.glob("s2s/**/*.py"):
        own = path.relative_to(ROOT / "s2s").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "s2s":
                used = node.module.split(".")[1:2] or [alias.name for alias in node.names if alias.name in RANK]
                for name in used:
                    assert name == own or RANK[name] > RANK[own] or (own, name) == ("__init__", "api"), (path, name)


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_installed_from_a_git_url_it_runs_outside_the_checkout(learnt, tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT / "s2s", source / "s2s", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.py", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    git = "git init -q && git add . && git -c user.name=t -c user.email=t@example.org commit -qm t"
    subprocess.run(git, shell=True, cwd=source, check=True)
    install = ["-m", "pip", "install", "-q", "--no-index", "--no-deps", "--no-build-isolation", "--target", site]
    subprocess.run([sys.executable, *install, f"git+file://{source}"], check=True)

    def files(folder):
        return {path.relative_to(folder) for path in folder.rglob("*.*") if path.suffix != ".pyc"}

    assert files(site / "s2s") == files(ROOT / "s2s") and (site / "bin/s2s-prepare-data").exists()
    command = [sys.executable, site / "bin/s2s", "translate", "-m", learnt]
    environment = os.environ | {"PYTHONPATH": str(site)}
    assert subprocess.check_output(command, input=b"one two\n", cwd=tmp_path, env=environment) == b"eins zwei\n"
