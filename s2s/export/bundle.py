"""Joins the runtime's modules into the one file that `s2s export --runtime` writes."""

import ast
import graphlib
from pathlib import Path

_ROOT = Path(__file__).parent.parent.parent
_ENTRY = "s2s.export.runtime_filter"


def _source(module: str) -> str:
    return (_ROOT / f"{module.replace('.', '/')}.py").read_text(encoding="utf-8")


def _own_imports(source: str) -> list[ast.ImportFrom]:
    imports = (node for node in ast.parse(source).body if isinstance(node, ast.ImportFrom))
    return [node for node in imports if str(node.module).startswith("s2s.")]


def runtime_modules() -> dict[str, str]:
    """Returns the source of each runtime module by name, each after the modules that it imports."""
    needs, waiting = dict[str, list[str]](), [_ENTRY]
    while waiting:
        if (module := waiting.pop()) not in needs:
            needs[module] = [str(node.module) for node in _own_imports(_source(module))]
            waiting += needs[module]
    return {module: _source(module) for module in graphlib.TopologicalSorter(needs).static_order()}


def _without_own_imports(source: str) -> str:
    lines = source.split("\n")
    for node in reversed(_own_imports(source)):
        del lines[node.lineno - 1 : node.end_lineno]
    return "\n".join(lines)


def runtime_source() -> str:
    modules = runtime_modules()
    usage = ast.get_docstring(ast.parse(modules[_ENTRY]))
    parts = (f"# ---- {module} ----\n{_without_own_imports(source)}" for module, source in modules.items())
    return "\n\n".join([f'"""{usage}\n"""', *parts])
