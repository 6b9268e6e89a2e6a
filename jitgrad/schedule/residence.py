"""Gives homes in memory to a block's inputs, constants and outputs, and to the operands of its steps."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from typing import Any

from numpy.typing import NDArray

from jitgrad.ir.extents import same
from jitgrad.ir.graph import ordered
from jitgrad.ir.indexing import PUT
from jitgrad.ir.leaves import CONSTANT, VARIABLE, constant_array
from jitgrad.ir.library import RESULT
from jitgrad.ir.node import Node
from jitgrad.ir.views import RESHAPE, VIEW, reshape, window_strides
from jitgrad.schedule.elements import copy_of
from jitgrad.schedule.indices import shifted
from jitgrad.schedule.memory import Array, Storage, allocate, dense_strides
from jitgrad.schedule.overwrite import Overwrites
from jitgrad.schedule.padding import Padding

Constants = dict[Storage, NDArray[Any]]


class Residence:
    """`given` nodes are in memory without a task's help; `required` ones must be written there by one.

    Each of `outputs` is a node and the dense array that it goes to. `owned` inputs may be overwritten.
    """

    def __init__(
        self,
        inputs: Mapping[Node, Array],
        outputs: Sequence[tuple[Node, Array]],
        owned: Container[Node],
        constants: Constants,
        steps: int,
    ) -> None:
        self.homes, self._constants = dict(inputs), constants
        self.required: dict[Node, None] = {}
        for root, array in outputs:
            self._send(root, array)
        self.outputs = set(self.required)
        self.overwrites = Overwrites(list(self.required), owned)
        self.order = ordered(self.required, before=self.overwrites.waits)
        data = {x for x, home in inputs.items() if x.shape or isinstance(home.offset, Node)}
        self.padding = Padding(self.order, self.required, list(self.overwrites.base.values()), data, steps)
        if masks := self.padding.masks:
            before = {x: (*self.overwrites.waits.get(x, ()), *masks.get(x, ())) for x in self.order}
            self.order = ordered(self.required, before=before)
        for node in reversed(self.order):
            if node.op is CONSTANT and node.shape:
                self._constant(node)
            elif node.op.several_results:
                for operand in node.args:
                    self._require_operand(operand)
            elif (base := self.overwrites.base.get(node)) is not None:
                self._require(node, base)
                if node in self.homes:
                    self.homes.setdefault(base, self.homes[node])
            elif node.op is PUT:
                self._require(node)
            self._require(*self.overwrites.waits.get(node, ()))
        self.given = {
            n for n in self.order if n.op in (VARIABLE, RESULT) or (n.op is CONSTANT and n in self.homes)
        }

    def home(self, node: Node) -> Array:
        if node not in self.homes:
            base = self.overwrites.base.get(node)
            self.homes[node] = allocate(node.shape, node.dtype) if base is None else self.home(base)
        return self.homes[node]

    def operand(self, node: Node) -> Array:
        """The operand of a call or a loop, which may be a view of another array."""
        if node in self.homes or node in self.required or node.op not in (VIEW, RESHAPE):
            return self.home(node)
        base = self.operand(node.args[0])
        if node.op is RESHAPE:
            return base._replace(shape=node.shape, strides=dense_strides(node.shape))
        offset, strides = window_strides(base.strides, node.attrs, node.ndim)
        return Array(base.storage, node.dtype, node.shape, strides, shifted(base.offset, offset))

    def _send(self, root: Node, array: Array) -> None:
        if not root.size or same(self.homes.get(root), array):
            return
        relabelled = root.op in (VIEW, RESHAPE) and same(root.args[0].size, root.size)
        node = root.args[0] if relabelled and reshape(root.args[0], root.shape) is root else root
        if node in self.homes or node.op is CONSTANT:
            node = copy_of(node)
        self.homes[node] = array._replace(shape=node.shape, strides=dense_strides(node.shape))
        self.required[node] = None

    def _constant(self, node: Node) -> None:
        self._constants[self.home(node).storage] = constant_array(node)

    def _require(self, *nodes: Node) -> None:
        self.required.update((node, None) for node in nodes if node.op is not VARIABLE)

    def _require_operand(self, node: Node) -> None:
        while node.op is VIEW or (node.op is RESHAPE and self._is_dense(node.args[0])):
            node = node.args[0]
        if node.op is CONSTANT:
            self._constant(node)
        elif node.op is RESHAPE and node.args[0].op is VIEW:
            self._require(node.args[0])  # which is copied along its own axes, with no index to divide
        else:
            self._require(node)

    def _is_dense(self, node: Node) -> bool:
        if node.op is VARIABLE:
            return same(self.homes[node].strides, dense_strides(node.shape))
        return node.op is not VIEW
