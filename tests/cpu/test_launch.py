"""The native runner: inputs, outputs, checks, library calls and the life of its memory."""

import gc
import sys
import tracemalloc
import types
import warnings

import numpy as np
import pytest
from handmade import SIGNATURE, copy, library_call, program, scale, scaling_twice, storage_address

from jitgrad.backends.cpu.builder import Module
from jitgrad.backends.cpu.launch import NativeKernel
from jitgrad.backends.cpu.llvm_types import F64, I64
from jitgrad.backends.cpu.native import results
from jitgrad.ir.graph import CheckFailed
from jitgrad.schedule.memory import Array, Storage, allocate

LARGE = 1 << 16


def identity(shape, dtype=F64, strides=None):
    x, y = allocate(shape, np.dtype(dtype)), allocate(shape, np.dtype(dtype))
    x = x._replace(strides=strides or x.strides)
    return program([x], [y], [copy(x, y)])


@pytest.fixture
def traced_bytes():
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()


def test_run_is_a_builtin_that_gives_fresh_outputs():
    run, x = scaling_twice(5), np.arange(5.0)
    (first,), (second,) = run(x), run(x + 1)
    assert isinstance(run, types.BuiltinFunctionType)
    assert (first.tolist(), second.tolist()) == ([0, 4, 8, 12, 16], [4, 8, 12, 16, 20])
    assert first.flags.owndata and first.flags.writeable


def test_a_plan_may_be_empty():
    assert program([], [], [], source="\n")() == ()


def test_inputs_that_differ_from_the_plan_are_declined():
    run, good = identity((2, 3)), np.arange(6.0).reshape(2, 3)
    misaligned = np.zeros(49, np.uint8)[1:].view(F64).reshape(2, 3)
    wrong = [good.T, good.ravel(), good[None], good[:1], np.asfortranarray(good), good[::-1], misaligned]
    wrong += [good.astype(t) for t in (np.float32, np.int64, ">f8")]
    wrong += [np.ma.array(good), good.tolist(), 1.0, np.float64(1), 1, True, None]
    assert [run(x) for x in wrong] == [None] * len(wrong)
    assert run() is None and run(good, good) is None
    good.flags.writeable = False
    np.testing.assert_array_equal(run(good)[0], good)


def test_strides_that_are_never_taken_do_not_matter():
    wide = np.arange(12.0).reshape(3, 4)
    assert identity((1, 2))(wide[1:2, :2])[0].tolist() == [[4, 5]]
    assert identity((0, 2))(wide[:0, ::2])[0].shape == (0, 2)
    assert identity((3, 2), strides=(-4, 2))(wide[::-1, ::2])[0].tolist() == [[8, 10], [4, 6], [0, 2]]


def test_equal_dtypes_need_not_be_one_object():
    assert identity((2,), np.int64)(np.array([1, 2], np.longlong))[0].tolist() == [1, 2]


SCALARS = [1.5, -7, True, False, 1 - 2j, np.longlong(3), np.array(2.5), np.array(True)]
SCALARS += [np.dtype(code).type(1) for code in "?bBhHiIlLefdFD"]


@pytest.mark.parametrize("dtype", ["?", "b", "i", "int64", "uint64", "e", "f", "d", "F", "D"])
def test_scalars_stand_for_arrays_of_their_own_dtype(dtype):
    run = identity((), dtype)
    for scalar in SCALARS:
        if np.asarray(scalar).dtype == dtype:
            (found,) = run(scalar)
            assert found == scalar and type(found) is np.dtype(dtype).type
        else:
            assert run(scalar) is None


def test_an_integer_must_fit():
    run = identity((), np.int64)
    assert (run(2**63), run(-(2**63))) == (None, (-(2**63),))


def test_what_a_kernel_receives():
    module = Module()
    f = module.function("report", SIGNATURE)
    _, parameters, chunk, local = f.args
    row = f.offset(storage_address(f, 2), chunk * 4, I64)
    misalignment = (
        (parameters.cast(I64) & 7) | (local.cast(I64) & 63) | (storage_address(f, 1).cast(I64) & 255)
    )
    seen = [
        chunk,
        f.load(parameters, np.dtype("u1")).cast(I64),
        f.load(storage_address(f, 0), I64),
        misalignment,
    ]
    for position, value in enumerate(seen):
        f.store(f.offset(row, position, I64), value)
    constant, scratch, out = allocate((1,), I64), allocate((1,), I64), allocate((3, 4), I64)
    kernel = NativeKernel("report", (constant.storage, scratch.storage, out.storage), b"\x05", 3, 1)
    run = program(
        [],
        [out],
        [kernel],
        scratch=[scratch],
        constants={constant.storage: np.array([9])},
        source=str(module),
    )
    gc.collect()
    assert run()[0].tolist() == [[chunk, 5, 9, 0] for chunk in range(3)]


def test_a_failed_check_raises_and_leaves_no_trace():
    x, y, status = allocate((2,), I64), allocate((2,), I64), allocate((2,), I64)
    run = program([x], [y], [copy(x, status), copy(x, y)], scratch=[status], status=status)
    with pytest.raises(CheckFailed) as failure:
        run(np.array([0, -(2**40)]))
    assert (failure.value.index, failure.value.detail) == (0, -(2**40))
    assert run(np.array([-1, 3]))[0].tolist() == [-1, 3]


def test_library_calls_get_views_and_options_and_no_warnings():
    def divide(xp, out, a, b, *, shift):
        assert xp is np and not a.flags.writeable and out[0].flags.c_contiguous
        np.divide(a, b, out=out[0])
        out[1][...] = b[0] + shift

    x, doubled, y, z = allocate((4,), F64), allocate((4,), F64), allocate((2,), F64), allocate((), F64)
    operands = [Array(doubled.storage, F64, (2,), (-2,), 3), Array(x.storage, F64, (2,), (1,))]
    run = program(
        [x], [y, z], [scale(x, doubled), library_call(divide, operands, [y, z], shift=5)], scratch=[doubled]
    )
    with warnings.catch_warnings(action="error"), np.errstate(all="raise"):
        quotients, shifted = run(np.arange(4.0))
        assert np.geterr()["divide"] == "raise"
    assert (quotients.tolist(), shifted) == ([np.inf, 2], 5)


def test_an_exception_propagates_and_its_views_outlive_the_program():
    def fail(xp, out, a):
        raise KeyError(a)

    x, doubled, y = (allocate((1 << 20,), F64) for _ in range(3))
    run = program([x], [y], [scale(x, doubled, 4), library_call(fail, [doubled], [y])], scratch=[doubled])
    with pytest.raises(KeyError) as failure:
        run(np.ones(1 << 20))
    del run
    gc.collect()
    assert (failure.value.args[0] == 2).all()


def test_a_program_may_call_itself():
    def recurse(xp, out, a):
        inner = run(a)[0] if a[0] < 8 else 0
        out[0][...] = inner + a  # the inner call must not have touched this scratch

    x, doubled, y = (allocate((1,), F64) for _ in range(3))
    run = program([x], [y], [scale(x, doubled), library_call(recurse, [doubled], [y])], scratch=[doubled])
    assert run(np.ones(1))[0] == 2 + 4 + 8


def test_running_out_of_memory_is_an_exception():
    huge = allocate((1 << 57,), F64)
    for run in (program([], [huge], []), program([], [], [], scratch=[huge])):
        with pytest.raises(MemoryError):
            run()
    assert np._core.multiarray.get_handler_name() == "default_allocator"


def test_scratch_is_kept_between_calls_and_freed_with_the_program(traced_bytes):
    scratch = Array(Storage(1 << 24), F64, (1,), (1,))
    run = program([], [], [], scratch=[scratch])
    before = traced_bytes()
    run(), run()
    assert (traced_bytes() - before) >> 24 == 1
    gc.disable()
    try:
        del run
        assert traced_bytes() <= before
    finally:
        gc.enable()


def test_no_path_leaks(traced_bytes):
    def fail_if_asked(xp, out, a):
        if a[1]:
            raise KeyError

    x, y, z, status = allocate((2,), I64), allocate((LARGE,), I64), allocate((), F64), allocate((2,), I64)
    steps = [copy(x, status), library_call(fail_if_asked, [x], [y, z])]
    run = program([x], [y, z], steps, scratch=[status], status=status)
    inputs = [np.array([-1, 0]), np.array([1000, 0]), np.array([-1, 1]), np.zeros(3)]
    watched = [*inputs, I64, F64, results.recycling_handler(), CheckFailed]

    def exercise(times):
        for argument in inputs * times:
            try:
                run(argument)
            except (CheckFailed, KeyError):
                continue
        gc.collect()
        return traced_bytes(), sys.getrefcount(None), [sys.getrefcount(thing) for thing in watched]

    before, after = exercise(10), exercise(1000)
    assert after[0] - before[0] < 4000 and abs(after[1] - before[1]) < 100
    assert after[2] == before[2]


def test_a_large_result_is_reused_only_after_its_last_view_is_dropped():
    run, x = scaling_twice(LARGE), np.ones(LARGE)
    (first,) = run(x)
    address, view = first.ctypes.data, memoryview(first[5:])
    assert address % 64 == 0 and first.flags.owndata
    del first
    (second,) = run(2 * x)
    assert (view[0], second[0]) == (4, 8)
    del view
    assert run(x)[0].ctypes.data == address


def test_a_large_result_can_be_resized():
    (y,) = scaling_twice(LARGE)(np.arange(float(LARGE)))
    y.resize(3 * LARGE, refcheck=False)
    assert (y[LARGE - 1], y[-1]) == (4 * (LARGE - 1), 0)
    y.resize(3, refcheck=False)
    assert y.tolist() == [0, 4, 8]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_idle_results_are_bounded():
    def mapped_bytes():
        with open("/proc/self/statm") as file:
            return int(file.read().split()[0]) * 4096

    program([], [allocate((LARGE,), F64)], [])()
    before = mapped_bytes()
    for size in [results.MAX_IDLE_BYTES // 5 + k for k in range(12)] + [2 * results.MAX_IDLE_BYTES]:
        program([], [allocate((size,), np.dtype("u1"))], [])()  # never touched, so never resident
    assert mapped_bytes() - before <= results.MAX_IDLE_BYTES

    run = scaling_twice(LARGE // 8)
    for _ in range(2):
        held = [run(np.full(LARGE // 8, float(k)))[0] for k in range(2 * results.MAX_IDLE_BLOCKS)]
        assert [y[-1] for y in held] == [4 * k for k in range(len(held))]
        del held
