import numpy as np
import pytest

from jitgrad.backends.cuda import segments
from jitgrad.backends.cuda.launch import load
from jitgrad.backends.cuda.segments import LONGEST, SEGMENTED
from jitgrad.ir.library import Invocation
from jitgrad.schedule.memory import allocate, strided
from jitgrad.schedule.plan import LibraryCall, Plan


def scatter(cupy, keys, values, slots, combine="add", state=None):
    """Calls with the same `state` go through one program."""
    arrays, state = [cupy.asarray(x) for x in (keys, values)], {} if state is None else state
    if "run" not in state:
        operands = tuple(strided(x.shape, x.dtype, [n // x.itemsize for n in x.strides]) for x in arrays)
        results = (allocate((slots, values.shape[1]), values.dtype),)
        call = LibraryCall(Invocation(SEGMENTED, (("combine", combine),), ()), operands, results)
        state["run"] = load(Plan(operands, results, None, {}, {}, 0, [call]), "", {})
    return state["run"](*arrays)[0].get()


def reference(keys, values, slots, combine="add", initial=0):
    out, kept = np.full((slots, values.shape[1]), initial, values.dtype), (keys >= 0) & (keys < slots)
    with np.errstate(invalid="ignore"):
        getattr(np, combine).at(out, keys[kept], values[kept])
    return out


def key_patterns(rng, n, slots):
    uniform = rng.integers(-2, slots + 2, n)
    yield from (uniform, np.sort(uniform), np.sort(uniform % slots), np.full(n, -1), np.full(n, slots - 1))
    yield rng.zipf(1.5, n) % slots
    yield from (np.arange(n) // length for length in (LONGEST, LONGEST + 1, LONGEST**2, LONGEST**2 + 1))


@pytest.mark.parametrize(
    ("n", "slots", "width"), [(0, 3, 2), (1, 1, 1), (9000, 7, 3), (5000, 3001, 1), (200, 5, 70)]
)
def test_one_call_site_follows_changing_keys(cupy, n, slots, width):
    rng, state = np.random.default_rng(0), {}
    for keys in key_patterns(rng, n, slots):
        for _ in range(2):
            values = rng.integers(-9, 9, (n, width)).astype("f")
            found = scatter(cupy, keys, values, slots, state=state)
            np.testing.assert_array_equal(found, reference(keys, values, slots))


@pytest.mark.parametrize("arrange", [np.sort, np.flip])
def test_one_changed_key_is_noticed_and_unchanged_keys_are_not_sorted_again(cupy, arrange, monkeypatch):
    keys = arrange(np.repeat([-1, 0, 1, 3], [5, 5, 300, 5])).copy()
    values, state = np.arange(1, len(keys) + 1, dtype="f")[:, None], {}
    for old, new in [(-1, 0), (0, -1), (1, 2), (1, -1), (3, 1), (3, 3 + 2**32)]:
        scatter(cupy, keys, values, 4, state=state)
        with monkeypatch.context() as patch:
            patch.delattr(segments._Scatter, "plan")
            scatter(cupy, keys, values, 4, state=state)
        edited = keys.copy()
        edited[np.flatnonzero(keys == old)[2]] = new
        np.testing.assert_array_equal(
            scatter(cupy, edited, values, 4, state=state), reference(edited, values, 4)
        )


@pytest.mark.parametrize(
    ("dtype", "combine", "initial"),
    [
        ("float64", "maximum", -np.inf),
        ("float32", "minimum", np.inf),
        ("int8", "minimum", 127),
        ("uint64", "multiply", 1),
        ("bool", "add", False),
    ],
)
def test_dtypes_and_combiners(cupy, dtype, combine, initial):
    rng = np.random.default_rng(1)
    keys = (rng.zipf(1.5, 500) % 100).astype(np.int32)
    values = rng.choice([0, 1, 3, 5, 7] if dtype == "bool" else [1, 3, 5, 7], (500, 2)).astype(dtype)
    if values.dtype.kind == "f":
        values[::40, 0] = np.nan
    found = scatter(cupy, keys, values, 120, combine)
    np.testing.assert_array_equal(found, reference(keys, values, 120, combine, initial), strict=True)


def test_strided_operands(cupy):
    keys, values = np.random.default_rng(3).zipf(1.5, 1800) - 2, np.arange(2700.0).reshape(3, 900)
    found = scatter(cupy, cupy.asarray(keys)[::-2], cupy.asarray(values).T, 50)
    np.testing.assert_array_equal(found, reference(keys[::-2], values.T, 50))


def test_the_wide_indices_of_huge_arrays(cupy, monkeypatch):
    monkeypatch.setattr(segments, "INT32_ELEMENTS", 0)
    keys, values = np.random.default_rng(3).zipf(1.5, 900) - 2, np.arange(1800.0).reshape(900, 2)
    np.testing.assert_array_equal(scatter(cupy, keys, values, 50), reference(keys, values, 50))


def test_a_long_float32_sum_is_accurate_and_repeats(cupy):
    rng, state = np.random.default_rng(2), {}
    keys, values = (rng.random(400_000) < 0.001).astype(np.int64), rng.random((400_000, 1), "f")
    first = scatter(cupy, keys, values, 2, state=state)
    np.testing.assert_allclose(first, reference(keys, values.astype("d"), 2), rtol=2e-7)
    assert first.tobytes() == scatter(cupy, keys, values, 2, state=state).tobytes()
