"""Imports point one way, toward the IR."""

import ast
import graphlib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LAYERS = ["support", "ir", "autodiff", "schedule", "backends", "tracer", "guards", "frontend"]
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "jitgrad").rglob("*.py")
}


def imported_by(module):
    """Those of our modules that it names anywhere: at the top, in a function, for types, or in a string."""
    for node in ast.walk(ast.parse(MODULES[module].read_text())):
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names = [
                x if (x := f"{node.module}.{alias.name}") in MODULES else node.module for alias in node.names
            ]
        else:
            names = [node.value] if isinstance(node, ast.Constant) and node.value != "jitgrad" else []
        yield from (name for name in names if name in MODULES)


IMPORTS = {module: set(imported_by(module)) for module in MODULES}


def package_of(module):
    return [*module.split("."), ""][1]


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_those_below_it(layer):
    allowed = LAYERS[: LAYERS.index(layer) + 1]
    within = [module for module in MODULES if package_of(module) == layer]
    assert not [(module, x) for module in within for x in IMPORTS[module] if package_of(x) not in allowed]


def test_there_is_no_cycle():
    assert len(list(graphlib.TopologicalSorter(IMPORTS).static_order())) == len(MODULES)


def test_only_a_plug_in_imports_one():
    others = [module for module in MODULES if package_of(module) != "libraries"]
    assert not [(module, x) for module in others for x in IMPORTS[module] if package_of(x) == "libraries"]
