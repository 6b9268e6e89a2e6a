import runpy

import numpy as np
import optree
import pytest
from programs import source

import jitgrad

P = np.array([0.7, 0.4, -0.3])


def check_program(seed, folder):
    """Rolled or not, a program gives Python's results and changes its argument as Python does."""
    path = folder / f"program{seed}.py"
    path.write_text(source(seed))
    program = runpy.run_path(str(path))["program"]
    compiled = jitgrad.jit(program)
    for data in (0, 0, 1):
        ours, theirs = (np.random.default_rng(data).normal(size=11) for _ in range(2))
        got, wanted = (
            optree.tree_leaves((f(P.copy(), x), x)) for f, x in ((compiled, ours), (program, theirs))
        )
        for one, other in zip(got, wanted, strict=True):
            np.testing.assert_allclose(one, other, rtol=1e-7, atol=1e-9, err_msg=source(seed))
    return compiled


@pytest.mark.parametrize("seed", range(1, 41))
def test_random_program(seed, tmp_path, interpreted):
    check_program(seed, tmp_path)
