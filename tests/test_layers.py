"""Each layer imports only from those below it, and only the parts know what a part is called."""

import ast
import subprocess
import sys
from functools import cache
from graphlib import TopologicalSorter

from support import ROOT

from runner.parts.loss import LOSSES
from runner.parts.models import MODELS
from runner.parts.optimizers import OPTIMIZERS
from runner.parts.schedules import SCHEDULES

LAYERS = [
    *("errors", "limits", "keys", "usercode", "torch_internals", "tables", "parts", "config"),
    *("data", "sources", "training", "stacking", "linear", "steppers", "tuning", "analysis"),
    *("store", "display", "setup", "runs", "parallel", "sweeps", "predict"),
    *("results", "commands", "api", "cli"),
]
REGISTRIES = LOSSES, MODELS, OPTIMIZERS, SCHEDULES


@cache
def modules():
    """By dotted name. The package's own `__init__` and `__main__` lie above all layers."""
    paths = [
        p for p in ROOT.glob("runner/**/*.py") if p.parent != ROOT / "runner" or p.stem[0] != "_"
    ]
    return {
        ".".join(p.relative_to(ROOT).with_suffix("").parts): ast.parse(p.read_text("utf-8"))
        for p in paths
    }


def imported(nodes):
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name in modules())
        elif isinstance(node, ast.ImportFrom):
            names = [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]
            yield from (name for name in names if name in modules())


def test_imports_go_one_way():
    def layer(name):
        return LAYERS.index(name.split(".")[1])

    upward = [
        (name, other)
        for name, tree in modules().items()
        for other in imported(ast.walk(tree))
        if layer(other) > layer(name)
    ]
    assert upward == []
    needs = {name: set(imported(tree.body)) for name, tree in modules().items()}
    TopologicalSorter(needs).prepare()  # raises on a cycle


def test_a_config_is_checked_without_torch():
    code = "import sys, runner.cli, runner.config.schema; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0


def test_only_the_parts_test_a_parts_name_or_class():
    classes = {kind.__name__ for registry in REGISTRIES for kind in registry.values()}
    other_words = {"auto", "momentum", "step"}  # a value, a key and a unit as well
    names = {name for registry in REGISTRIES for name in registry} - other_words
    found = []
    for module, tree in modules().items():
        for node in () if module.startswith("runner.parts") else ast.walk(tree):
            is_isinstance = isinstance(node, ast.Call) and ast.unparse(node.func) == "isinstance"
            if is_isinstance or isinstance(node, ast.Compare | ast.MatchValue):
                inside = list(ast.walk(node))
                words = {n.id for n in inside if isinstance(n, ast.Name)} & classes
                words |= {n.value for n in inside if isinstance(n, ast.Constant)} & names
                found += [f"{module}:{node.lineno} {word}" for word in words]
    assert found == []
