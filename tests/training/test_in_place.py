"""Programs overwrite their inputs themselves, and only once nothing can fail or still read them."""

import numpy as np
import pytest

import jitgrad


def host(x):
    return x.get() if hasattr(x, "get") else x


def swap(a, b, c):
    a[...], b[...] = b.copy(), a.copy()


def mutual(a, b, c):
    a[...], b[...], c[...] = a + b * c, b - a * c, c * a * b


def chain(a, b, c):
    a += 0.5 * c
    b += a * c
    c -= b / 3
    return np.sum(a), b


def neighbours(a, b, c):
    a += np.roll(a, 1) + a[::-1]
    b -= b.mean() + b[0]
    c[1:] = c[:-1] * a[1:]


def alike(a, b, c):
    a[...] = b[...] = np.exp(a * b)
    c[...] = 2.0


def with_a_check(a, b, c):
    a += b[np.argmax(c) + np.arange(1)]
    b *= a


@pytest.mark.parametrize("size", [3, 70_001])
def test_writes_see_the_old_values(put, size):
    functions = [swap, mutual, chain, neighbours, alike, with_a_check]

    def everything(triples):
        return [function(*triple) for function, triple in zip(functions, triples, strict=True)][2]

    expected = np.random.default_rng(0).uniform(0, 0.5, (len(functions), 3, size))
    arrays = [[put(x) for x in triple] for triple in expected]
    compiled = jitgrad.jit(everything)
    for _ in range(2):
        found, wanted = compiled(arrays), everything(expected)
        np.testing.assert_allclose([[host(x) for x in triple] for triple in arrays], expected, atol=1e-13)
        np.testing.assert_allclose(host(found[0]), wanted[0])
        np.testing.assert_array_equal(host(found[1]), host(arrays[2][1]))


def test_an_elementwise_write_needs_no_second_array(put):
    explained = jitgrad.explain(chain, *(put(np.ones(10_000)) for _ in range(3)))
    assert len(explained.program.plan.overwritten) == 3

    def decay(x, rate):
        x -= rate * np.tanh(x)

    explained = jitgrad.explain(decay, put(np.ones(10_000)), 0.1)
    assert (len(explained.kernels), explained.scratch_bytes) == (1, 0)


def test_every_layout_is_written(put):
    def grow(*arrays):
        for x in arrays:
            x += x * x

    def make(put):
        flat, number = put(np.arange(40.0)), put(3.0)
        square, waves = put(np.arange(9.0).reshape(3, 3)), put([1j, 2.0])
        return [flat, number, square, waves], [flat[1:12], flat[13:30:2], number, square.T, waves, flat[:0]]

    (wholes, parts), (expected, plain) = make(put), make(np.array)
    compiled = jitgrad.jit(grow)
    for _ in range(2):
        compiled(*parts)
        grow(*plain)
    for found, wanted in zip(wholes, expected, strict=True):
        np.testing.assert_array_equal(host(found), wanted)


def test_numpy_arrays_are_written_from_either_device(device):
    def grow(x, number):
        x += number
        number += 1

    x, number, compiled = np.zeros(5), np.array(1.0), jitgrad.jit(grow, device=device)
    for _ in range(3):
        compiled(x, number)
    assert (x.tolist(), number) == ([6.0] * 5, 4.0)


def test_a_cached_call_notices_overlap_and_read_only_arrays():
    @jitgrad.jit
    def add(x, y):
        x += 1
        x += y

    add(np.zeros(4), np.ones(4))
    shared = np.ones(5)
    add(shared[1:], shared[:-1])
    assert shared.tolist() == [1, 3, 4, 4, 4]
    frozen = np.zeros(4)
    frozen.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        add(frozen, np.ones(4))
    assert not frozen.any()
