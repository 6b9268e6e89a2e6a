"""Gives a home in memory to a program's inputs, constants, outputs and the operands of library calls."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from jitgrad.ir.graph import ordered
from jitgrad.ir.leaves import CONSTANT, VARIABLE, constant_array
from jitgrad.ir.library import CALL, RESULT
from jitgrad.ir.node import Node
from jitgrad.ir.views import RESHAPE, VIEW, reshape, window_strides
from jitgrad.schedule.elements import copy_of
from jitgrad.schedule.memory import Array, Storage, allocate, dense_strides


class Residence:
    """`given` nodes are in memory without a task's help; `required` ones must be written there by one."""

    def __init__(
        self, inputs: Sequence[Node], strides: Sequence[tuple[int, ...]], roots: Sequence[Node]
    ) -> None:
        self.homes: dict[Node, Array] = {}
        for node, steps in zip(inputs, strides, strict=True):
            self.homes[node] = Array(
                Storage(node.size * node.dtype.itemsize), node.dtype, node.shape, tuple(steps)
            )
        self.required: dict[Node, None] = {}
        self.outputs = [self._output(root) for root in roots]
        self.order = ordered(self.required)
        self.constants: dict[Storage, NDArray[Any]] = {}
        for node in self.order:
            if node.op is CONSTANT and node.shape:
                self._constant(node)
            elif node.op is CALL:
                for operand in node.args:
                    self._require_operand(operand)
        self.given = {
            node
            for node in self.order
            if node.op in (VARIABLE, RESULT) or (node.op is CONSTANT and node in self.homes)
        }

    def home(self, node: Node) -> Array:
        if node not in self.homes:
            self.homes[node] = allocate(node.shape, node.dtype)
        return self.homes[node]

    def operand(self, node: Node) -> Array:
        """A library call's operand, which may be a view of another array."""
        if node in self.homes or node in self.required or node.op not in (VIEW, RESHAPE):
            return self.home(node)
        base = self.operand(node.args[0])
        if node.op is RESHAPE:
            return base._replace(shape=node.shape, strides=dense_strides(node.shape))
        offset, strides = window_strides(base.strides, node.attrs, node.ndim)
        return Array(base.storage, node.dtype, node.shape, strides, base.offset + offset)

    def _output(self, root: Node) -> Array:
        array = allocate(root.shape, root.dtype)
        if root.size:
            relabelled = root.op in (VIEW, RESHAPE) and root.args[0].size == root.size
            node = root.args[0] if relabelled and reshape(root.args[0], root.shape) is root else root
            if node in self.homes or node.op is CONSTANT:
                node = copy_of(node)
            self.homes[node] = array._replace(shape=node.shape, strides=dense_strides(node.shape))
            self.required[node] = None
        return array

    def _constant(self, node: Node) -> None:
        self.constants[self.home(node).storage] = constant_array(node)

    def _require_operand(self, node: Node) -> None:
        while node.op is VIEW or (node.op is RESHAPE and self._is_dense(node.args[0])):
            node = node.args[0]
        if node.op is CONSTANT:
            self._constant(node)
        elif node.op is not VARIABLE:
            self.required[node] = None

    def _is_dense(self, node: Node) -> bool:
        if node.op is VARIABLE:
            return self.homes[node].strides == dense_strides(node.shape)
        return node.op is not VIEW
