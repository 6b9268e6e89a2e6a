"""The table of supported functions in the docs is the registry's."""

import re
import runpy
from pathlib import Path

import numpy as np

from jitgrad.tracer.registry import TRACED, FromSource, Verbatim

GENERATOR = runpy.run_path(str(Path(__file__).parents[2] / "docs" / "update_functions.py"))


def test_table_is_current():
    written = GENERATOR["PAGE"].read_text()
    if not hasattr(np, "row_stack"):  # from NumPy 2.5
        written = written.replace(" `row_stack`", "")
    assert written == GENERATOR["page"](), "run python docs/update_functions.py"


def test_table_names_every_registered_function():
    listed = set(re.findall(r"`(\w+)`", GENERATOR["page"]().partition(GENERATOR["MARKER"])[2]))
    methods_of_listed_classes = {"ev", "fit", "fromroots", "query", "truncate", "setflags", "solve1"}
    own = (key for key, rule in TRACED.items() if type(rule) not in (Verbatim, FromSource))
    names = {getattr(function, "__name__", "_").removeprefix("function ") for function in own}
    assert not {name for name in names if not name.startswith("_")} - listed - methods_of_listed_classes
