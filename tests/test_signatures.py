"""Type checkers see the parameters of transformed functions."""

import re
from pathlib import Path

import pytest

import jitgrad

PROGRAM = """
from typing import Any, assert_type
import jitgrad

def loss(x: float, scale: int = 1) -> float:
    return x * scale

@jitgrad.jit(device="cpu")
def name(x: float) -> str:
    return ""

class Model:
    @jitgrad.jit
    def size(self, x: float) -> int:
        return 1

assert_type(jitgrad.jit(loss)(1.0, scale=2), float)
assert_type(jitgrad.debug_nans(jitgrad.checkpoint(loss))(1.0), float)
assert_type(name(1.0), str)
assert_type(Model().size(1.0), int)
assert_type(jitgrad.value_and_grad(loss, has_aux=True)(1.0), tuple[Any, Any])
jitgrad.grad(jitgrad.grad(loss), 0).__wrapped__
jitgrad.vmap(loss, in_axes=0)([1.0])
jitgrad.custom_vjp(loss).defvjp(loss, loss)
assert_type(jitgrad.custom_jvp(nondiff_argnums=[1])(loss)(1.0), float)
jitgrad.hvp(loss)(1.0, 1.0, 2)
jitgrad.grad(loss)("one")  # wrong
jitgrad.grad(argnums=0)(loss)(1.0, shift=2)  # wrong
jitgrad.hessian(jitgrad.jit(loss))()  # wrong
jitgrad.jacobian(loss, has_aux="yes")  # wrong
Model().size("one")  # wrong
"""


@pytest.mark.slow
def test_mypy_accepts_right_calls_and_finds_wrong_ones(tmp_path, monkeypatch):
    mypy = pytest.importorskip("mypy.api")
    monkeypatch.chdir(Path(jitgrad.__file__).parents[1])
    (tmp_path / "user.py").write_text(PROGRAM)
    report, _, _ = mypy.run([str(tmp_path / "user.py")])
    wrong = {str(n) for n, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# wrong")}
    assert set(re.findall(r"user\.py:(\d+): error", report)) == wrong, report
