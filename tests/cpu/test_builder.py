"""The builder of LLVM IR against NumPy, and the compiler's caches."""

import ctypes
import operator
import os
import subprocess
import sys

import numpy as np
import pytest
from handmade import scaling_source, scaling_twice

import jitgrad
from jitgrad.backends.cpu import compiler, loader, partition
from jitgrad.backends.cpu.builder import Module, Value
from jitgrad.backends.cpu.llvm_types import F32, F64, I32, I64, POINTER, U8
from jitgrad.backends.cpu.machine import Machine, host
from jitgrad.ir.node import BOOL


def computed(body, *arrays):
    """The values that `body(f, *pointers)` lists, as arrays."""
    module = Module()
    f = module.function("body", [POINTER] * (1 + len(arrays)))
    values = body(f, *f.args[1:])
    for position, value in enumerate(values):
        f.store(f.offset(f.args[0], 128 * position), value)
    out = np.zeros((len(values), 128), U8)
    signature = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(f.args))
    signature(loader.load_library(str(module)).address("body"))(*(x.ctypes.data for x in (out, *arrays)))
    return [row.view(value.dtype)[: value.lanes] for row, value in zip(out, values, strict=True)]


@pytest.mark.parametrize("lanes", [1, 4])
@pytest.mark.parametrize("dtype", ["i1", "u1", "i4", "u8", "f4", "f8"])
def test_operators_and_casts_match_numpy(dtype, lanes):
    a, b = (np.array(x).astype(dtype)[:lanes] for x in ([-7, 100, 3, 0], [2, 3, 3, 5]))
    is_float = a.dtype.kind == "f"
    names = "add sub mul lt le gt ge " + ("truediv" if is_float else "and_ or_ xor lshift rshift")
    targets = [BOOL, I64, F32, F64, np.dtype("f2") if is_float else U8]

    def results(x, y):
        binary = [getattr(operator, name) for name in names.split()]
        found = [apply(*pair) for apply in binary for pair in ((x, y), (x, 3), (5, y))]
        return [*found, -x, abs(x), ~(x > 1)]

    def body(f, p, q):
        x, y = f.load(p, a.dtype, lanes), f.load(q, a.dtype, lanes)
        own = [x.eq(y), x.ne(y), x % y, f.select(x < y, x, 1), x + f.extract(y, 0), *map(x.cast, targets)]
        return results(x, y) + own

    own = [a == b, a != b, np.fmod(a, b), np.where(a < b, a, 1), a + b[0], *map(a.astype, targets)]
    for found, expected in zip(computed(body, a, b), results(a, b) + own, strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


def test_constants_keep_their_bits_and_nan_compares_as_in_numpy():
    numbers = [0.1, -0.0, 1e-45, 1e300, -np.inf, np.nan]

    def body(f):
        nan = f.constant(np.nan, F64)
        return [f.vector(numbers, F64), f.vector(numbers, F32), nan.eq(nan), nan.ne(nan), nan <= nan]

    wide, narrow, *comparisons = computed(body)
    with np.errstate(over="ignore"):
        assert (wide.tobytes(), narrow.tobytes()) == tuple(np.array(numbers, t).tobytes() for t in (F64, F32))
    assert np.ravel(comparisons).tolist() == [False, True, False]


@pytest.mark.parametrize("machine", [host(), Machine(host().triple, "", "")], ids=["host", "baseline"])
@np.errstate(all="ignore")
def test_float16_conversions_round_as_numpy_does(machine):
    def check(x, dtype):
        module, out = Module(machine), np.empty(x.size, dtype)
        f = module.function("convert", [POINTER, POINTER])
        with f.range(0, x.size) as i:
            f.store(
                f.offset(f.args[0], i, out.dtype),
                f.load(f.offset(f.args[1], i, x.dtype), x.dtype).cast(dtype),
            )
        address = loader.load_library(str(module), machine).address("convert")
        ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(address)(out.ctypes.data, x.ctypes.data)
        np.testing.assert_array_equal(out, x.astype(dtype))
        np.testing.assert_array_equal(np.signbit(out), np.signbit(x))

    every = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    for dtype in (F32, F64):
        check(every, dtype)
        exact = every.astype(dtype)
        ties = np.append((exact[1:] + exact[:-1]) / 2, np.array([65520, 1e30], dtype))
        check(np.concatenate([exact, ties, np.nextafter(ties, 0), np.nextafter(ties, 2 * ties)]), np.float16)


def test_sums_and_products_fuse_only_when_asked():
    def instructions(formula):
        module = Module(Machine("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx512f,+fma"))
        f = module.function("body", [POINTER])
        f.store(f.args[0], formula(f.load(f.args[0], F64, 8)))
        return compiler.assembly(str(module), module.machine)

    fused, plain = instructions(lambda x: x.function.fma(x, x, x)), instructions(lambda x: x * x + x)
    assert "vfmadd" in fused and "vfmadd" not in plain
    assert "zmm" in plain and "ymm" not in plain  # although this CPU prefers 256 bits


def test_stack_arrays_at_computed_constant_indices_become_registers():
    module = Module(Machine("x86_64-unknown-linux-gnu", "haswell", "+avx2"))
    f = module.function("body", [POINTER, I64])
    total = f.offset(f.alloca(F64, 2, 4), f.constant(1, I64) * 4, F64)
    f.store(total, f.constant(0, F64, 4))
    with f.range(0, f.args[1], 4) as i:
        f.store(total, f.load(total, F64, 4) + f.load(f.offset(f.args[0], i, F64), F64, 4))
    f.store(f.args[0], f.load(total, F64, 4))
    assert "%rsp" not in compiler.assembly(str(module), module.machine)


def test_masks_gathers_and_scatters():
    data, target = np.arange(10.0), np.zeros(8)

    def body(f, p, q):
        picks = f.vector([7, 1, 1, 4], I32)
        mask, x = picks > 1, f.load(p, F64, 4) + 1
        f.store(f.offset(q, picks, F64), x)
        f.store(q, x, mask)
        f.store(f.offset(q, 2, F64), f.extract(x, 0), f.extract(mask, 1))
        gathered = f.load(f.offset(p, picks, F64), F64, mask=mask)
        return [
            gathered,
            f.load(p, F64, 4, ~mask),
            f.load(f.constant(0, POINTER), F64, mask=f.extract(mask, 1)),
        ]

    assert [x.tolist() for x in computed(body, data, target)] == [[7, 0, 0, 4], [0, 1, 2, 0], [0]]
    assert target.tolist() == [1, 3, 0, 4, 4, 0, 0, 1]


def test_control_flow():
    def body(f, p):
        n, total, steps = f.load(p, I64), f.variable(f.constant(0, I64)), f.variable(f.constant(0, I64))
        with f.range(n, 0, -3) as i, f.range(0, i) as j:
            total.set(total.get() + j)
        current = f.variable(n)
        with f.loop() as loop:
            loop.break_if(current.get().eq(1))
            with f.if_else((current.get() & 1).eq(0)) as (even, odd):
                with even:
                    current.set(current.get() // 2)
                with odd:
                    current.set(3 * current.get() + 1)
            steps.set(steps.get() + 1)
        return [total.get(), steps.get()]

    assert np.ravel(computed(body, np.array([27]))).tolist() == [
        sum(sum(range(i)) for i in range(27, 0, -3)),
        111,
    ]


def test_a_value_is_shared_only_where_it_is_visible():
    f = Module().function("body", [BOOL])

    def value(key):
        return f.shared(key, lambda: f.value("freeze i1 %a0", BOOL))

    outer = value("outer")
    with f.if_else(f.args[0]) as (then, otherwise):
        with then:
            inner = value("inner")
            assert value("outer") is outer and value("inner") is inner
        with otherwise:
            assert value("inner") is not inner
    assert value("outer") is outer and value("inner") is not inner
    f.start(f.new_label())
    assert value("outer") is not outer


def test_mistakes_are_refused():
    x, n, wide, narrow = Module().function("body", [F64, I64, (F64, 8), (F64, 4)]).args
    for mistake in (
        lambda: x + n,
        lambda: wide + narrow,
        lambda: x & x,
        lambda: n / n,
        lambda: n * 0.5,
        x.__bool__,
    ):
        with pytest.raises(TypeError):
            mistake()
    assert isinstance(np.float64(2) * x, Value)


def test_a_text_is_compiled_once_and_symbols_may_repeat():
    assert loader.load_library(scaling_source(5.0)) is loader.load_library(scaling_source(5.0))
    first, second = scaling_twice(1, factor=5.0), scaling_twice(1, factor=6.0)
    assert (first(np.ones(1))[0], second(np.ones(1))[0]) == (25, 36)


def test_a_second_process_compiles_nothing(tmp_path):
    script = "import numpy, handmade; print(handmade.scaling_twice(1 << 14, 4)(numpy.ones(1 << 14))[0].sum())"
    forbid = "from jitgrad.backends.cpu import compiler; compiler.object_code = None; "
    environment = {**os.environ, "JITGRAD_CACHE_DIR": str(tmp_path)}
    for code in (script, forbid + script):
        command = [sys.executable, "-c", code]
        printed = subprocess.check_output(command, cwd=os.path.dirname(__file__), env=environment, text=True)
        assert float(printed) == 4 << 14


@pytest.mark.parametrize("dtype", ["?", "i1", "i2", "f2", "u4", "i8", "f4", "f8"])
def test_a_masked_load_of_any_width_gives_zero_outside_its_mask(dtype):
    data, widths = np.arange(-5, 11).astype(dtype), (2, 4, 8, 16)
    chosen = np.arange(16) % 3 != 1

    def body(f, p, q):
        return [f.load(p, data.dtype, lanes, f.load(q, BOOL, lanes)) for lanes in widths]

    for lanes, got in zip(widths, computed(body, data, chosen), strict=True):
        np.testing.assert_array_equal(got, (data * chosen)[:lanes], strict=True)


def test_a_module_in_parts_gives_the_bits_of_the_whole(monkeypatch, tmp_path):
    def layers(x, table):
        for length in (20, 23, 26, 29, 32, 35):
            x = np.exp(np.sin(x[:length]).sum() * table).astype("f2") * np.cos(x)
        return x

    x, table = np.linspace(0, 1, 40), np.linspace(0, 0.1, 40)
    monkeypatch.setattr(partition, "SMALLEST_PART", 1000)
    program = jitgrad.explain(layers, x, table).program
    source, results = program.reload.keywords["source"], []
    for threads in (1, 3):
        assert len(partition.partition(source, threads)) == threads
        monkeypatch.setattr(compiler, "compiling_threads", lambda threads=threads: threads)
        results += program.reload(program.plan, source=f"; {tmp_path} {threads}\n{source}")(x, table)
    np.testing.assert_array_equal(*results)
    np.testing.assert_allclose(results[0], layers(x, table), rtol=1e-2)
