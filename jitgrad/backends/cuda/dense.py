"""Spells products and factorisations of real matrices as our own kernels and direct library calls.

Only `factor` and its users may wait for the GPU, and only for a matrix that is too large for one block: the
host must learn, or guess, whether Cholesky's method applies.
"""

from __future__ import annotations

import typing
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from jitgrad.backends.cuda import libraries
from jitgrad.backends.cuda.device import require_cupy
from jitgrad.backends.cuda.products import epilogue_source, tensor_product
from jitgrad.backends.cuda.stacks import Launcher, fits_a_block
from jitgrad.backends.cuda.target import WARP
from jitgrad.backends.cuda.work import STREAM, WORKSPACE, Addresses, Guesses, Needs, Work
from jitgrad.backends.matrices import Pattern, as_stack, batch_axes, count, invert_from_cholesky, transposed
from jitgrad.ir import masked
from jitgrad.ir.library import Routine
from jitgrad.ir.node import DType, Shape
from jitgrad.ir.routines import linalg, triangular
from jitgrad.ir.routines.factorisation import CHOLESKY
from jitgrad.schedule.epilogues import FINISHED_PRODUCT, Epilogue
from jitgrad.schedule.memory import ALIGNMENT, Array, allocate, dense_strides, row_of
from jitgrad.schedule.plan import LibraryCall
from jitgrad.schedule.products import PRODUCT
from jitgrad.schedule.target import round_up

BAND = 512  # rows that the inverse takes at once
_INT = np.dtype(np.int32)
_INVERSE = 2  # the `Problem` of matrices.cuh, after the plain one and the transposed


def _one_by_one(like: Array, *arrays: Array) -> Iterator[list[Array]]:
    """Each matrix of `like`, and what goes with it."""
    for at in np.ndindex(like.shape[:-2]):
        items = [like, *arrays]
        for index in at:
            items = [row_of(x, index) for x in items]
        yield items


class _Spelling:
    def __init__(self, dtype: DType, guesses: Guesses) -> None:
        self.steps: list[Work] = []
        self.needed, self._taken, self._guesses = 0, 0, guesses
        self._kernels, self._cuda = Launcher(dtype), require_cupy().cuda

    def scratch(self, shape: Shape, dtype: DType) -> Array:
        array = allocate(shape, dtype)
        start, self._taken = self._taken, self._taken + round_up(array.storage.nbytes, ALIGNMENT)
        self.needed = max(self.needed, self._taken)
        return array._replace(storage=WORKSPACE, offset=start // dtype.itemsize)

    def _each_matrix(self, like: Array, *arrays: Array) -> Iterator[list[Array]]:
        """As `_one_by_one`, with each turn reusing the scratch of the last."""
        taken = self._taken
        for items in _one_by_one(like, *arrays):
            self._taken = taken
            yield items

    def _fill(self, x: Array, byte: int) -> None:
        """Sets every byte of the first element."""
        fill, storage, offset, size = (
            self._cuda.runtime.memsetAsync,
            x.storage,
            x.byte_offset,
            x.dtype.itemsize,
        )
        self.steps.append(
            Work(lambda addresses: fill(addresses[storage] + offset, byte, size, addresses[STREAM]))
        )

    @contextmanager
    def _into(self, steps: list[Work]) -> Iterator[None]:
        outer, self.steps = self.steps, steps
        yield
        self.steps = outer

    def _branch(self, pivots: Array) -> tuple[list[Work], list[Work]]:
        """Lists for the steps to run if the first pivot is `CHOLESKY`, and for those to run if not."""
        guesses, wrong, is_cholesky = self._guesses, allocate((1, 1), _INT), None
        stacks = [as_stack(pivots, wrong) if len(pivots.shape) == 1 else pivots, wrong]
        expect = [
            self._kernels.launch("expect_cholesky", stacks, answer, threads=WARP).run for answer in (0, 1)
        ]
        arms = list[Work](), list[Work]()

        def step(addresses: Addresses) -> None:
            nonlocal is_cholesky
            placed, guess = addresses | {wrong.storage: guesses.pinned.ptr}, bool(is_cholesky)
            if guesses.are_on:
                expect[guess](placed)
            else:
                answer = guess == guesses.holds(expect[guess], placed)
                guesses.changes += is_cholesky not in (None, answer)
                is_cholesky = answer
            for work in arms[not is_cholesky]:
                work.run(addresses)

        self.steps.append(Work(step, Needs.GUESS | Needs.OWN_LAUNCH))
        return arms

    def _workspace(self, result: Array, depth: int) -> Array:
        """For one call to cuBLAS, so the next request may have the same memory."""
        taken = self._taken
        workspace = self.scratch((libraries.workspace_bytes(result, depth),), np.dtype(np.uint8))
        self._taken = taken
        return workspace

    def copy(self, to: Array, source: Array, pattern: Pattern = "whole") -> None:
        option = typing.get_args(Pattern).index(pattern)
        self.steps.append(self._kernels.each_element("copy", [to, source], option))

    def _dense(self, x: Array) -> Array:
        if x.strides == dense_strides(x.shape):
            return x
        dense = self.scratch(x.shape, x.dtype)
        self.copy(dense, x)
        return dense

    def _readable(self, x: Array) -> Array:
        axes = batch_axes([x])
        is_regular = len(axes) <= 1 and all(stride >= 0 for _, stride in axes)
        return x if is_regular and libraries.is_readable(x) else self._dense(x)

    def multiply(self, c: Array, a: Array, b: Array, *, scale: int = 1, adds: bool = False) -> None:
        a, b = self._readable(a), self._readable(b)
        own = tensor_product(self._kernels, c, a, b) if scale == 1 and not adds else None
        self.steps.append(own or libraries.gemm(c, a, b, scale, adds, self._workspace(c, a.shape[-1])))

    def finished_product(self, c: Array, *arrays: Array, epilogue: Epilogue) -> None:
        *kept, a, b = arrays[: len(arrays) - len(epilogue.others)]
        finishing = [*(kept or [c]), *arrays[len(kept) + 2 :]]
        kernels, a, b = Launcher(c.dtype, epilogue_source(epilogue)), self._readable(a), self._readable(b)
        if (own := tensor_product(kernels, c, a, b, *finishing)) is None:
            self.multiply(finishing[0], a, b)
        self.steps.append(own or kernels.each_element("finish_each<Epilogue>", [c, a, b, *finishing]))

    def substitute(self, x: Array, triangle: Array, *, lower: bool) -> None:
        for one, its_triangle in _one_by_one(x, self._readable(triangle)):
            self.steps.append(libraries.trsm(one, its_triangle, lower, self._workspace(one, one.shape[-2])))

    def masked_product(self, c: Array, a: Array, b: Array, a_live: Array, b_live: Array) -> None:
        self.multiply(c, a, b)
        self.steps.append(self._kernels.each_element("repair_masked", [c, a, b, a_live, b_live]))

    def solve_triangular(self, x: Array, a: Array, b: Array, *, lower: bool) -> None:
        if fits_a_block(a):
            self.steps.append(self._kernels.in_blocks("small_triangular", [x, b, a], a, lower, x.shape[-1]))
        else:
            self.copy(x, b)
            self.substitute(x, a, lower=lower)

    def _work(self, name: str, a: Array) -> Array:
        return self.scratch((libraries.work_size(name, a),), a.dtype)

    def _info(self) -> Array:
        return self.scratch((1, 1), _INT)

    def cholesky(self, lower: Array, failed: Array, a: Array) -> None:
        self._fill(failed, 0)
        if fits_a_block(a):
            self.steps.append(self._kernels.in_blocks("small_cholesky", [lower, a, as_stack(failed, a)], a))
            return
        self.copy(lower, transposed(a), "mirrored")
        for (upper,) in self._each_matrix(lower):
            info = self._info()
            self.steps.append(libraries.potrf(upper, self._work("potrf", upper), info))
            self.steps.append(self._kernels.launch("report_failure", [as_stack(failed, upper), info]))
        self.copy(lower, lower, "mirrored")
        self.copy(lower, lower, "lower")

    def factor(self, sign: Array, log_size: Array, factors: Array, pivots: Array, a: Array) -> None:
        stacks = [factors, a, *(as_stack(x, a) for x in (sign, log_size, pivots))]
        if fits_a_block(a):
            self.steps.append(self._kernels.in_blocks("small_lu", stacks, a))
        else:
            for one in self._each_matrix(*stacks):
                self._factor_large(one)

    def _factor_large(self, stacks: list[Array]) -> None:
        (factors, a, _, _, pivots), info = stacks, self._info()
        self._fill(pivots, CHOLESKY & 0xFF)
        self.steps.append(self._kernels.each_element("copy_and_compare", [factors, a, pivots]))
        with self._into(self._branch(pivots)[0]):
            self.steps.append(libraries.potrf(factors, self._work("potrf", factors), info))
            self.steps.append(self._kernels.launch("accept_cholesky", [*stacks, info]))
        with self._into(self._branch(pivots)[1]):
            spoiled = self._info()
            self._fill(spoiled, 0)
            self.steps.append(
                self._kernels.each_element("copy_and_screen", [factors, transposed(a), spoiled])
            )
            self.steps.append(libraries.getrf(factors, pivots, self._work("getrf", factors), info))
            self.steps.append(self._kernels.launch("accept_lu", [*stacks, spoiled]))

    def _solve_small(self, x: Array, factors: Array, pivots: Array, b: Array, problem: int) -> None:
        stacks = [x, b, factors, as_stack(pivots, x)]
        self.steps.append(self._kernels.in_blocks("small_solve", stacks, factors, problem, x.shape[-1]))

    def _solve_large(self, x: Array, factors: Array, pivots: Array, b: Array, *, transposes: bool) -> None:
        cholesky, lu = self._branch(pivots)
        with self._into(cholesky):
            self.solve_triangular(x, transposed(factors), b, lower=True)
            self.substitute(x, factors, lower=False)
        with self._into(lu):
            sides = self.scratch(x.shape[::-1], x.dtype)
            self.copy(sides, transposed(b))
            self.steps.append(libraries.getrs(sides, factors, pivots, self._info(), transposes))
            self.copy(x, transposed(sides))

    def solve(self, x: Array, a: Array, factors: Array, pivots: Array, b: Array, **options: bool) -> None:
        if fits_a_block(a):
            self._solve_small(x, factors, pivots, b, options["transposed"])
        else:
            for one in self._each_matrix(x, factors, pivots, b):
                self._solve_large(*one, transposes=options["transposed"])

    def inverse_transpose(self, inverse: Array, a: Array, factors: Array, pivots: Array) -> None:
        if fits_a_block(a):
            self._solve_small(transposed(inverse), factors, pivots, inverse, _INVERSE)
            return
        for one, its_factors, its_pivots in self._each_matrix(inverse, factors, pivots):
            cholesky, lu = self._branch(its_pivots)
            with self._into(cholesky):
                invert_from_cholesky(self, one, its_factors, BAND)
            with self._into(lu):
                self.copy(one, one, "identity")
                self.steps.append(libraries.getrs(one, its_factors, its_pivots, self._info(), False))


_SPELLINGS: dict[Routine, Callable[..., None]] = {
    PRODUCT: _Spelling.multiply,
    FINISHED_PRODUCT: _Spelling.finished_product,
    masked.MASKED_PRODUCT: _Spelling.masked_product,
    triangular.SOLVE_TRIANGULAR: _Spelling.solve_triangular,
    triangular.CHOLESKY: _Spelling.cholesky,
    linalg.FACTOR: _Spelling.factor,
    linalg.SOLVE: _Spelling.solve,
    linalg.INVERSE_TRANSPOSE: _Spelling.inverse_transpose,
}


def is_direct(call: LibraryCall) -> bool:
    if call.invocation.routine not in _SPELLINGS:
        return False
    a = call.operands[0]
    extents = count(a), *a.shape[-2:], call.operands[-1].shape[-1]
    return a.dtype in (np.float32, np.float64) and min(extents) > 0 and max(extents) <= libraries.LARGEST_INT


def direct_steps(call: LibraryCall, guesses: Guesses) -> tuple[list[Work], int]:
    """With how many bytes of the workspace they need."""
    routine, options, _ = call.invocation
    spelling = _Spelling(call.operands[0].dtype, guesses)
    _SPELLINGS[routine](spelling, *call.results, *call.operands, **dict(options))
    return spelling.steps, spelling.needed
