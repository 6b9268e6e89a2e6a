"""The vector elementary functions, in ULPs over their whole range."""

import ctypes
import functools
import itertools

import mpmath
import numpy as np
import pytest
import scipy.special

from jitgrad.backends.cpu import maths
from jitgrad.backends.cpu.builder import Module
from jitgrad.backends.cpu.compiler import assembly
from jitgrad.backends.cpu.llvm_types import F32, F64, I64, POINTER
from jitgrad.backends.cpu.loader import load_library
from jitgrad.backends.cpu.machine import Machine, host

NAMES = sorted(maths.NAMES)
BINARY = {"arctan2", "power", "hypot", "nextafter", "fmod"}
EXACT = {"nextafter", "fmod"}
BOUNDS = {
    **dict.fromkeys(NAMES, 2.5),
    **dict.fromkeys(["exp", "exp2", "log", "log1p", "sin", "cos"], 1.1),
    **dict.fromkeys(["expm1", "power", "rsqrt"], 1.5),
    **dict.fromkeys(EXACT, 0),
}
COUNT = 1 << 15

AVX2 = Machine(host().triple, "haswell", "+avx2,+fma")
PLAIN = Machine(host().triple, "x86-64", "")
AARCH64 = Machine("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon")
# AVX2 runs the same algorithms as NEON, and AVX-512 has its own.
MACHINES = {"host": host(), **({"avx2": AVX2} if host().has("avx512vl") else {})}


def mapping_source(names, dtype, lanes, machine):
    module = Module(machine)
    for name in names:
        f = module.function(f"map_{name}", [POINTER, POINTER, POINTER, I64])
        with f.range(0, f.args[3], lanes) as i:
            args = [f.load(f.offset(p, i, dtype), dtype, lanes) for p in f.args[1 : 2 + (name in BINARY)]]
            f.store(f.offset(f.args[0], i, dtype), maths.apply(f, name, *args))
    return str(module)


@functools.cache
def compiled(dtype, lanes, machine):
    return load_library(mapping_source(NAMES, dtype, lanes, machine), machine)


def evaluate(name, *args, lanes=None, machine=None):
    machine, dtype, size = machine or host(), args[0].dtype, args[0].size
    address = compiled(dtype, lanes or machine.vector_bytes // dtype.itemsize, machine).address(f"map_{name}")
    padded = [np.resize(x, size + 64) for x in args]
    out = np.empty_like(padded[0])
    function = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3, ctypes.c_int64)(address)
    function(out.ctypes.data, padded[0].ctypes.data, padded[-1].ctypes.data, size)
    return out[:size]


def edges(dtype):
    info = np.finfo(dtype)
    limits = [info.max, info.tiny, info.smallest_subnormal, info.eps, 1 / info.eps, 2 / info.eps]
    logs = [np.log(x) for x in limits[:3]] + [
        np.log(info.max) + np.log(2),
        info.maxexp,
        info.minexp - info.nmant,
    ]
    centres = np.array([0, 0.25, 0.5, 0.75, 1, 1.5, 2, 3, np.pi / 2, np.inf, np.nan, *limits, *logs], dtype)
    near = np.concatenate([centres, *(np.nextafter(centres, dtype.type(x)) for x in (-np.inf, np.inf))])
    return np.concatenate([near, -near])


def spread(dtype, rng, count):
    """Every kind of number: any bits, all moderate sizes, and the neighbourhood of 1."""
    signs = rng.choice([-1, 1], count)
    ranges = [rng.uniform(-x, x, count) for x in (0.05, 1, 4, 30, np.log(np.finfo(dtype).max) * 1.2)]
    scaled = signs * 2 ** rng.uniform(-60, 30, count)
    near_one = signs * (1 + rng.choice([-1, 1], count) * 2 ** rng.uniform(-np.finfo(dtype).nmant, 0, count))
    any_bits = np.frombuffer(rng.bytes(count * dtype.itemsize), dtype) * 1  # the product quiets NaNs
    return np.concatenate([any_bits, *ranges, scaled, near_one], dtype=dtype)


@np.errstate(all="ignore")
def arguments(name, dtype, count=COUNT):
    rng = np.random.default_rng(0)
    x = spread(dtype, rng, count)
    if name in ("sin", "cos", "tan"):
        turns = np.concatenate([np.arange(count // 4), rng.integers(1 << 21, size=count)])
        x = np.concatenate([x, turns * (np.pi / 2)], dtype=dtype)
    if name not in BINARY:
        return (np.concatenate([edges(dtype), x]),)
    pairs = [np.array(list(itertools.product(edges(dtype), repeat=2))).T]
    pairs += [(x, rng.permutation(x)), (x, x * rng.uniform(-3, 3, x.size))]
    if name == "power":  # results of every size, and whole exponents
        exponents = rng.uniform(-1.1, 1.1, x.size) * np.finfo(dtype).maxexp / np.log2(abs(x))
        pairs += [(abs(x), exponents), (x, np.rint(exponents))]
    return tuple(np.concatenate(column, dtype=dtype) for column in zip(*pairs, strict=True))


def library_function(name):
    if name == "rsqrt":
        return lambda x: 1 / np.sqrt(x)
    return getattr(scipy.special if name.startswith("erf") else np, name)


def reference(name, args):
    """The result with at least 11 more bits, for some of the arguments."""
    if name in EXACT:
        return args, getattr(np, name)(*args)
    function = library_function(name)
    if args[0].dtype == F32:
        return args, function(*(x.astype(F64) for x in args))
    if np.finfo(np.longdouble).nmant < 63:
        pytest.skip("needs a long double that is wider than float64")
    if not name.startswith("erf"):
        return args, function(*(x.astype(np.longdouble) for x in args))
    x = np.concatenate([edges(F64), args[0][:: args[0].size // 1500]])
    with mpmath.workprec(80):
        precise = [getattr(mpmath, name)(v) if 0 < abs(v) < 40 else function(v) for v in x.tolist()]
        return (x,), np.array([np.longdouble(str(v)) for v in precise])


@np.errstate(all="ignore")
def ulps(name, args, machine):
    args, expected = reference(name, args)
    found = evaluate(name, *args, machine=machine)
    info, rounded = np.finfo(found.dtype), expected.astype(found.dtype)
    np.testing.assert_array_equal(np.isnan(found), np.isnan(expected))
    is_number = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(found[is_number]), np.signbit(expected[is_number]))
    is_special = np.isinf(expected) | (expected == 0)
    np.testing.assert_array_equal(found[is_special], expected[is_special])
    exponent = np.maximum(np.frexp(expected)[1] - 1, info.minexp) - info.nmant
    errors = abs(np.ldexp(found - expected, -exponent))
    return args, np.where(is_number & ~(np.isinf(found) & (found == rounded)), errors, 0)


@pytest.mark.filterwarnings("ignore:overflow encountered in conversion")
@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("dtype", [F32, F64], ids=str)
@pytest.mark.parametrize("name", NAMES)
def test_accuracy(name, dtype, machine):
    with np.errstate(all="ignore"):
        args, errors = ulps(
            name, arguments(name, dtype, COUNT // 8 if name in BINARY else COUNT // 2), MACHINES[machine]
        )
    worst = errors.argmax()
    assert errors[worst] <= BOUNDS[name], [x[worst] for x in args]


@pytest.mark.parametrize(("dtype", "lanes"), [(F32, 1), (F32, 8), (F64, 1), (F64, 2), (F64, 16)], ids=str)
def test_bits_do_not_depend_on_lanes_or_neighbours(dtype, lanes):
    for name in NAMES:
        args = arguments(name, dtype, 256)
        order = np.random.default_rng(1).permutation(args[0].size)
        usual, other = evaluate(name, *args)[order], evaluate(name, *(x[order] for x in args), lanes=lanes)
        np.testing.assert_array_equal(usual, other, err_msg=name)
        assert (np.signbit(usual) == np.signbit(other))[~np.isnan(usual)].all(), name


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("dtype", [F32, F64], ids=str)
def test_results_that_are_whole_numbers_are_exact(dtype, machine):
    def check(name, expected, *args):
        args = [np.array(x, dtype).ravel() for x in np.broadcast_arrays(*args)]
        found = evaluate(name, *args, machine=MACHINES[machine])
        np.testing.assert_array_equal(found, np.ravel(expected), err_msg=name)

    info, n = np.finfo(dtype), np.arange(1, 200)
    exponents, decades = (
        np.arange(info.minexp - info.nmant, info.maxexp),
        np.arange(11 if dtype == F32 else 23),
    )
    check("exp2", np.ldexp(1.0, exponents), exponents)
    check("log2", exponents, np.ldexp(1.0, exponents))
    check("log10", decades, [float(10**k) for k in decades.tolist()])
    check("cbrt", n, n**3)
    check("power", n[:, None] ** np.arange(4), n[:, None], np.arange(4))
    check("power", [float(10**k) for k in decades.tolist()], 10, decades)
    check("hypot", 5 * n, 3 * n, 4 * n)
    for name in ("exp", "cos", "cosh", "erfc"):
        check(name, 1, 0)


@pytest.mark.skipif(not host().triple.startswith("x86_64"), reason="runs x86-64 code")
def test_processors_without_fused_multiply_add():
    x, y = np.linspace(0.1, 0.9, 9), np.linspace(0.3, 2, 9)
    for name in NAMES:
        args = (x, y) if name in BINARY else (x + (name == "arccosh"),)
        np.testing.assert_allclose(evaluate(name, *args, machine=PLAIN), evaluate(name, *args), rtol=1e-15)


def test_neon_code_is_vector_code():
    text = assembly(mapping_source(NAMES, F64, 2, AARCH64), AARCH64)
    called = {line.split()[1] for line in text.splitlines() if line.startswith("\tbl\t")}
    assert "fmla\tv" in text
    assert {name for name in called if not name.startswith("maths.")} == {"sin", "cos", "tan", "fmod"}


def multiply_adds(*terms):
    module = Module(Machine("x86_64-unknown-linux-gnu", "haswell", "+avx2,+fma"))
    f = module.function("kernel", [POINTER])
    x = f.load(f.args[0], F64, 4)
    for position, term in enumerate(terms):
        with f.if_(f.extract(x, 0) > position):  # other code may come between the terms
            f.store(f.args[0], x)
        f.store(f.offset(f.args[0], 4 * position + 4, F64), term(functools.partial(maths.apply, f), x))
    return assembly(str(module), module.machine).count("\tvf")


def test_a_function_and_its_slope_share_their_work():
    sin, cos = (lambda apply, x: apply("sin", x)), (lambda apply, x: apply("cos", x))
    tanh, decay = (lambda apply, x: apply("tanh", x)), (lambda apply, x: apply("exp", -2 * abs(x)))
    assert multiply_adds(sin, cos) == multiply_adds(sin) > 10
    assert multiply_adds(tanh, decay) == multiply_adds(tanh) > 10


def test_inlining_is_capped():
    def terms(count):
        return [lambda apply, x, k=k: apply("exp", x * (k + 2)) for k in range(count)]

    assert multiply_adds(*terms(4)) == 4 * multiply_adds(*terms(1))
    assert multiply_adds(*terms(100)) == multiply_adds(*terms(60))
