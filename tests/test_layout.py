"""The import direction of docs/architecture.md, and the installed package."""

import ast
import graphlib
import os
import shutil
import subprocess
import sys
from collections import Counter

import pytest

from s2s.cli.commands import MODULES as COMMANDS
from tests.helpers import ROOT

ROWS = [  # a module imports only from later rows, or from its own entry; the longest name that fits it counts
    ["image_captioning"],
    ["__init__", "__main__", "api", *(module.removeprefix("s2s.") for module in COMMANDS.values())],
    ["cli", "serve"],
    ["run"],
    ["training", "export"],
    ["inference", "metrics"],
    ["search"],
    ["checkpoint", "lexicon", "selfcheck"],
    ["sockeye1"],
    ["model.members"],
    ["model.recurrent", "model.transducer", "model.labelling"],
    ["model"],
    ["data", "attention"],
    ["rnn"],
    ["model.layers"],
    ["backends"],
    ["files", "helpers"],
    ["config"],
    ["errors", "system", "text"],
]
RANK = {name: rank for rank, row in enumerate(ROWS) for name in row}


def entry_of(module):
    name = module.removeprefix("s2s").removeprefix(".") or "__init__"
    return max((entry for entry in RANK if f"{name}.".startswith(f"{entry}.")), key=len)


MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): ast.parse(path.read_bytes())
    for path in ROOT.glob("s2s/**/*.py")
}


def imported_by(tree):
    """Also inside functions, and for type checking only."""
    found = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            inner = (f"{node.module}.{alias.name}" for alias in node.names)
            found |= {name if name in MODULES else node.module for name in inner}
    return found & MODULES.keys()


def test_imports_go_downwards():
    for module, tree in MODULES.items():
        for used in imported_by(tree) - {"s2s"}:  # which holds the version
            own, other = entry_of(module), entry_of(used)
            assert own == other or RANK[other] > RANK[own] or (own, other) == ("__init__", "api"), (module, used)


def test_the_top_holds_only_the_commands_and_four_other_modules():
    others = {path.stem for path in ROOT.glob("s2s/*.py")} - COMMANDS.keys()
    assert others == {"__init__", "__main__", "api", "attention", "checkpoint", "rnn"}


def test_no_imports_form_a_cycle_even_within_a_package():
    graph = {module: imported_by(tree) - {"s2s"} for module, tree in MODULES.items()}
    assert set(graphlib.TopologicalSorter(graph).static_order()) == MODULES.keys()


def test_one_name_means_one_class():
    classes = Counter(node.name for tree in MODULES.values() for node in tree.body if isinstance(node, ast.ClassDef))
    assert not [name for name, count in classes.items() if count > 1 and not name.startswith("_")]


@pytest.mark.slow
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
