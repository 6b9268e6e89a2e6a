import numpy as np
import pytest
from graphs import run, run_on
from scipy import special, stats

import jitgrad
from jitgrad import random
from jitgrad.ir import generators

KEY, COUNT = random.key(2024), 100_000


# The known answers published with Random123, for 20 rounds.
@pytest.mark.parametrize(
    ("key", "counter", "wanted"),
    [
        ([0, 0], [0, 0], (0x6B200159, 0x99BA4EFE)),
        ([0xFFFFFFFF] * 2, [0xFFFFFFFF] * 2, (0x1CB996FC, 0xBB002BE7)),
        ([0x13198A2E, 0x03707344], [0x243F6A88, 0x85A308D3], (0xC4923A9C, 0x483DF7A0)),
    ],
)
def test_threefry(key, counter, wanted):
    assert run(generators.threefry, np.uint32(key), *np.uint32(counter)) == wanted


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize(("draw", "law"), [(random.normal, stats.norm), (random.uniform, stats.uniform)])
def test_distribution(draw, law, dtype):
    x = draw(KEY, (COUNT // 50, 50), dtype)
    assert (x.shape, x.dtype) == ((COUNT // 50, 50), dtype)
    assert stats.kstest(x.ravel().astype(float), law.cdf).pvalue > 1e-3
    between_columns = np.corrcoef(x.T.astype(float))[np.triu_indices(50, 1)]
    assert np.abs(between_columns).max() < 5 / np.sqrt(len(x))


def test_split_keys_and_nearby_seeds_are_independent():
    keys = [KEY, *random.split(KEY, 3), random.key(2025), random.key(2024 + 2**32), random.key(-2024)]
    between_keys = np.corrcoef([random.normal(key, 10_000) for key in keys])[np.triu_indices(len(keys), 1)]
    assert np.abs(between_keys).max() < 0.05


def test_uniform_never_reaches_its_upper_bound():
    x = random.uniform(KEY, 10_000, np.float16, [2.0], 3.0)
    assert (x.min(), x.max()) == (2, np.nextafter(np.float16(3), np.float16(0)))


def test_bernoulli():
    share = random.bernoulli(KEY, [0, 0.3, 1], (COUNT, 3)).mean(axis=0)
    assert (share[0], share[2]) == (0, 1)
    assert abs(share[1] - 0.3) < 0.006


@pytest.mark.parametrize("classes", [4, 37])
def test_multinomial(classes):
    logits = np.random.default_rng(0).normal(size=(2, classes)) + 1000
    logits[0, 0] = logits[1, -1] = -np.inf
    for row, drawn in zip(
        special.softmax(logits, axis=1), random.multinomial(KEY, logits, COUNT), strict=True
    ):
        counts = np.bincount(drawn, minlength=classes)
        assert not counts[row == 0].any()
        assert stats.chisquare(counts[row > 0], COUNT * row[row > 0]).pvalue > 1e-3


def test_kernels_draw_the_same_stream(device):
    single, double, logits = generators.SINGLE, generators.DOUBLE, np.linspace(0, 1, 20)

    def draws(key, logits):
        exact = [generators.uniform(key, (7, 43), dtype) for dtype in (single, double)]
        exact += [generators.split(key, (3,)), generators.categorical(key, logits, 50)]
        return [generators.normal(key, (301,), single), generators.normal(key, (301,), double), *exact]

    got, wanted = run_on(device, draws, KEY, logits), run(draws, KEY, logits)
    np.testing.assert_allclose(got[0], wanted[0], atol=2e-6, strict=True)
    np.testing.assert_allclose(got[1], wanted[1], atol=4e-15, rtol=0, strict=True)
    np.testing.assert_equal(got[2:], list(wanted[2:]))


def test_forward_and_backward_see_the_draw_made_outside(device, put):
    @jitgrad.value_and_grad
    def noisy(x, key):
        return np.sum(x * random.normal_like(random.split(key)[1], np.sqrt(x - 1)))

    for seed in (1, 2):
        key, x = put(random.key(seed)), put(np.ones(50))
        wanted = random.normal_like(random.split(key)[1], jitgrad.Variable(x))
        value, slope = noisy(x, key)
        assert type(wanted) is type(slope) is type(x)
        np.testing.assert_allclose(slope.tolist(), wanted.tolist(), atol=1e-14)
        np.testing.assert_allclose(float(value), float(wanted.sum()), atol=1e-13)


def test_seeds_and_sizes_may_vary_between_calls():
    draw = jitgrad.jit(lambda seed, count: random.uniform(random.key(seed), (count, 2)))
    for seed, count in [(0, 1), (1, 2), (-5, 3), (2**40, 3)]:
        np.testing.assert_array_equal(draw(seed, count), random.uniform(random.key(seed), (count, 2)))


def test_the_bounds_of_uniform_are_differentiable():
    low, high = jitgrad.grad(lambda a, b: random.uniform(KEY, (), float, a, b), argnums=(0, 1))(1.0, 3.0)
    np.testing.assert_allclose([1 - low, high], random.uniform(KEY), rtol=1e-15)


def test_bad_logits_raise_on_a_cached_call():
    draw = jitgrad.jit(lambda logits: random.multinomial(KEY, logits, 2))
    assert draw(np.array([-np.inf, 0])).tolist() == [1, 1]
    with pytest.raises(ValueError, match="NaN"):
        draw(np.array([np.nan, 0]))


def test_like_takes_anything_with_a_shape():
    assert random.normal_like(KEY, np.zeros(3, ">f4")).dtype == np.float32
    np.testing.assert_array_equal(
        random.uniform_like(KEY, [[1, 2]]), random.uniform(KEY, (1, 2)), strict=True
    )
    np.testing.assert_array_equal(
        random.normal_like(KEY, jitgrad.Variable(np.ones(2))), random.normal(KEY, 2)
    )


@pytest.mark.parametrize(
    ("mistake", "error", "words"),
    [
        (lambda: random.normal(0), TypeError, "random.key"),
        (lambda: random.normal(random.split(KEY)), TypeError, "one row"),
        (lambda: random.key(0.5), TypeError, "integer"),
        (lambda: random.normal(KEY, -1), ValueError, "negative"),
        (lambda: random.uniform(KEY, 2, int), TypeError, "float"),
        (lambda: random.uniform(KEY, (), minval=[0, 1]), ValueError, "minval"),
        (lambda: random.multinomial(KEY, 1.0, 3), ValueError, "last axis"),
        (lambda: random.multinomial(KEY, [0, np.nan], 3), ValueError, "NaN"),
        (lambda: random.multinomial(KEY, [-np.inf, -np.inf], 3), ValueError, "-inf"),
    ],
)
def test_mistakes_are_named(mistake, error, words):
    with pytest.raises(error, match=words):
        mistake()
