"""Large float32 products on float64 tensor cores (kernels/products.cuh), where those beat cuBLAS."""

from __future__ import annotations

from jitgrad.backends.cuda.device import limits
from jitgrad.backends.cuda.emit_operations import c_type, literal, operate
from jitgrad.backends.cuda.stacks import Launcher
from jitgrad.backends.cuda.target import WARP
from jitgrad.backends.cuda.tiles import DEPTH, PACK, tile_for
from jitgrad.backends.cuda.work import Work
from jitgrad.backends.matrices import transposed
from jitgrad.ir.node import Node
from jitgrad.ir.views import uniform_value
from jitgrad.schedule.epilogues import Epilogue
from jitgrad.schedule.memory import Array

GROUP = 32  # as in products.cuh
STAGES = 4

_EPILOGUE = """\
struct Epilogue {{
  static constexpr bool EXISTS = true;
  static JG_DEVICE float finish(const jg::Stacks& s, jg::Long item, jg::Long i, jg::Long j, float product) {{
    {body}
    return {last};
  }}
}};"""


def _is_packed(x: Array) -> bool:
    """Whether its rows are whole, aligned packs."""
    steps = (stride for extent, stride in zip(x.shape[:-1], x.strides[:-1], strict=True) if extent > 1)
    return x.strides[-1] == 1 and not any(
        n % PACK for n in (x.shape[-1], x.byte_offset // x.dtype.itemsize, *steps)
    )


def epilogue_source(epilogue: Epilogue) -> str:
    """The struct that products.cuh describes."""
    names, lines = {epilogue.product: "product"}, list[str]()

    def let(node: Node, value: str) -> None:
        names[node] = f"v{len(lines)}"
        lines.append(f"const {c_type(node.dtype)} {names[node]} = {value};")

    for number, x in enumerate(epilogue.others, 4):
        let(x, f"s.get<{number}, {c_type(x.dtype)}>(item)(i, j)")
    for step in epilogue.steps:
        operands = (names.get(x) or literal(uniform_value(x), x.dtype) for x in step.args)
        let(step, operate(step.op.name, step.dtype, *operands))
    return _EPILOGUE.format(body="\n    ".join(lines), last=names[epilogue.steps[-1]])


def tensor_product(kernels: Launcher, c: Array, a: Array, b: Array, *finishing: Array) -> Work | None:
    """`c = a @ b`, or `None` for a product that is better left to cuBLAS.

    With arrays for `finishing`, `c` gets the launcher's epilogue, and the first of them the bare product.
    """
    operands, tile = (a, transposed(b)), tile_for(c.shape, a.shape[-1], c.dtype, limits())
    if not tile or not _is_packed(c) or not all(_is_packed(x) or _is_packed(transposed(x)) for x in operands):
        return None
    arguments = [str(int(x)) for x in (*tile, STAGES, *map(_is_packed, operands))]
    name = f"tiled_product<{', '.join([*arguments, 'Epilogue'] if finishing else arguments)}>"
    threads = WARP * tile.rows * tile.columns // (tile.high * tile.wide * GROUP**2)
    shared_bytes = STAGES * (tile.rows + tile.columns) * DEPTH * c.dtype.itemsize
    is_kept = bool(finishing) and finishing[0] is not c
    return kernels.launch(
        name, [c, *operands, *finishing], is_kept, tile.covering(c.shape), threads, shared_bytes
    )
