"""Imports point one way, toward the IR."""

import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "jitgrad"
LAYERS = ["ir", "autodiff", "schedule", "backends", "capture", "runtime"]


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_those_below_it(layer):
    allowed = LAYERS[: LAYERS.index(layer) + 1]
    upward = [
        (str(path.relative_to(PACKAGE)), name)
        for path in (PACKAGE / layer).rglob("*.py")
        for name in imported_by(path)
        if name.startswith("jitgrad.") and name.split(".")[1] not in allowed
    ]
    assert not upward
