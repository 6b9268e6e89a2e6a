"""The user's callback, traced once, and the loops that call it and watch for it to go wrong."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, NoReturn

from jitgrad.frontend import trace_rules
from jitgrad.frontend.control.branches import Exit, Signal, choose, event_of, explore
from jitgrad.frontend.control.snapshot import Opaque, Snapshot
from jitgrad.guards.externals import are_identical
from jitgrad.guards.reach import Reach
from jitgrad.guards.reads import current_guards
from jitgrad.guards.side_effects import effects_so_far
from jitgrad.ir.arithmetic import cast, equal, is_all, not_equal, select, stop_gradient
from jitgrad.ir.graph import ordered
from jitgrad.ir.leaves import VARIABLE
from jitgrad.ir.loops.builder import Loop
from jitgrad.ir.node import Node
from jitgrad.ir.reductions import any_of
from jitgrad.ir.views import reshape
from jitgrad.libraries.scipy.solvers.formulas import Formula, binders_like
from jitgrad.libraries.scipy.solvers.status import deferring_warnings, start_again, status_of, warn_if
from jitgrad.libraries.scipy.solvers.vectors import FALSE, ZERO, first_true, held, item, rows_at
from jitgrad.tracer import Kind, Tracer, Unsupported, as_node, dispatch
from jitgrad.tracer.flow import NEEDS_PYTHON, NO_EVENT
from jitgrad.tracer.trace import current_trace

State = SimpleNamespace  # of nodes, of which `going` ends the loop
Step = Callable[[State], dict[str, Node]]


def repeat(step: Step, most: int, going: Node, **starts: Node) -> State:
    """Take steps while `going` holds. Each gives the parts of the state that it changes."""
    loop = Loop(most, most, exits=True)
    carries = {name: loop.carry(x) for name, x in {"going": going, **starts}.items()}
    loop.next.update((carries[name], x) for name, x in step(State(**carries)).items())
    finals = loop.close().finals
    return State(**{name: finals[x] for name, x in carries.items()})


def as_arguments(args: Any) -> tuple[Any, ...]:
    return args if isinstance(args, tuple) else (args,)


def bound(function: Any, args: Sequence[Any], /, **kwargs: Any) -> Callable[..., Any]:
    """The user's `function`, run in the trace with `args` after its own arguments."""
    if not callable(function):
        raise TypeError(f"'{type(function).__name__}' object is not callable")
    return lambda *first: trace_rules.callee(function)(*first, *args, **kwargs)


def real(value: Any) -> Node:
    node = as_node(value)
    if node.dtype.kind == "c":
        raise Unsupported("it is traced for real numbers only")
    return cast(node, float)


def scalar(value: Any) -> Node:
    if (node := real(value)).size != 1:
        raise TypeError(f"a single number is needed here, not an array of shape {node.shape}")
    return reshape(node, ())


class _Stops:
    """The nodes that no derivative passes."""

    def __contains__(self, node: Any) -> bool:
        return node.op is stop_gradient or not (node.dtype.kind in "fc" or node.op.several_results)


def moves(node: Node) -> bool:
    """Whether a derivative may be taken through `node`. What a loop around it carries may have one."""
    trace = current_trace()
    return bool(trace.levels) and any(
        x.op is VARIABLE and x not in trace.inputs for x in ordered([node], _Stops())
    )


class Callback:
    """`function` takes a tracer like each of `examples`, and gives a list of nodes.

    `formula` is differentiable. Calling the object itself gives values without a gradient, and notes where
    the function first goes wrong; `conclude` then raises its error. `watched` has the same outputs, and then
    what went wrong and a flag for each warning.
    """

    def __init__(
        self,
        solver: str,
        function: Callable[..., Sequence[Node]],
        examples: Sequence[Node],
        kind: Kind = Kind.SCALAR,
    ) -> None:
        self._solver, self._function, self._kind = solver, function, kind
        arguments = binders_like(examples)
        with deferring_warnings() as flags:
            *outputs, event = self._traced(arguments, examples)
        self._complaints = list(flags)
        nodes = current_trace().resolve([*outputs, event, *flags.values()])
        self.formula = Formula.closing(arguments, nodes[: len(outputs)])
        self.watched = Formula.closing(arguments, nodes).held()
        self._can_fail = not is_all(event, NO_EVENT)
        self._event, self._culprits = ZERO, [held(x) for x in examples] if self._can_fail else []
        self._flags = [FALSE] * len(flags)

    def _tracers(self, nodes: Sequence[Node]) -> list[Tracer]:
        return [Tracer(x, Kind.ARRAY if x.shape else self._kind) for x in nodes]

    def _traced(self, arguments: Sequence[Node], examples: Sequence[Node]) -> list[Node]:
        """The outputs, merged over all ways through the function, and what goes wrong on the way taken."""
        function, tracers = self._function, self._tracers

        def block() -> Signal:
            return Signal(Exit.RETURN, function(*tracers(arguments)))

        try:
            with Snapshot([function]) as snapshot:
                outcomes = explore(block, snapshot, is_step=True)
        except Opaque:
            self._cannot_compile(
                examples, "reads an object whose state cannot be followed, such as an iterator"
            )
        ended = [x for x in outcomes if x.signal is not None]
        if not ended:
            self._cannot_compile(
                examples, "needs the plain value of something that varies as the solver runs"
            )
        if any(x.changes for x in ended):
            self._cannot_compile(examples, "draws random numbers, or changes something that it did not make")
        options = [x.signal.value for x in ended if x.signal]
        if len({tuple((x.shape, x.dtype) for x in nodes) for nodes in options}) > 1:
            self._cannot_compile(examples, "returns values of differing shapes")
        return [*choose(ended, options), event_of(outcomes)]

    def _cannot_compile(self, arguments: Sequence[Node], reason: str) -> NoReturn:
        """Have Python run the function, which raises the function's own error if that is what is wrong."""
        trace, guards = current_trace(), current_guards()
        trace.flow.needs_python()
        reach = Reach(guards, [self._function], into_hooked=True)
        if reach.has_gradient or any(map(trace.carries_gradient, arguments)):
            before, outputs = effects_so_far(guards), self._function(*self._tracers(arguments))
            trace.settle()
            # SciPy itself may take over only if that run has left no mark.
            if any(map(trace.carries_gradient, outputs)) or not are_identical(effects_so_far(guards), before):
                dispatch.refuse(f"{self._solver}: its callback {reason}")
        raise Unsupported(f"its callback {reason}")

    def refuse_if(self, **reasons: Any) -> None:
        """Refuse each named argument whose value here is true."""
        if names := [name for name, is_refused in reasons.items() if is_refused]:
            self.refuse_for_gradients(reason := f"its argument `{names[0]}` is not supported")
            raise Unsupported(reason)

    def refuse_for_gradients(self, reason: str) -> None:
        if any(map(current_trace().carries_gradient, self.formula.operands)):
            dispatch.refuse(f"{self._solver}: {reason}")

    def _note(self, event: Node, arguments: Sequence[Node], flags: Sequence[Node]) -> None:
        is_clear = equal(self._event, NO_EVENT)
        self._culprits = [select(is_clear, *pair) for pair in zip(arguments, self._culprits, strict=False)]
        self._event = select(is_clear, event, self._event)
        self._flags = [a | b for a, b in zip(self._flags, flags, strict=True)]

    def all(self, *arguments: Node) -> list[Node]:
        found, count = self.watched.all(*arguments), len(self.formula.graph.outputs)
        self._note(found[count], arguments, found[count + 1 :])
        return found[:count]

    def __call__(self, *arguments: Node) -> Node:
        return self.all(*arguments)[0]

    def mapped(self, *stacks: Node, wanted: Node | None = None) -> list[Node]:
        """The outputs for each row of `stacks`. Only the `wanted` rows can go wrong."""
        found, count = self.watched.mapped(*stacks), len(self.formula.graph.outputs)
        events, *flags = (x if wanted is None else select(wanted, x, 0) for x in found[count:])
        row = first_true(not_equal(events, NO_EVENT))
        event = rows_at(events, row) if self._can_fail else ZERO
        self._note(event, [rows_at(x, row) for x in stacks], [any_of(x) for x in flags])
        return found[:count]

    @property
    def _notes(self) -> dict[str, Node]:
        nodes = (self._event, *self._culprits, *self._flags)
        return {f"note {id(self)} {place}": x for place, x in enumerate(nodes)}

    def _recall(self, state: State) -> None:
        self._event, *rest = (vars(state)[name] for name in self._notes)
        self._culprits, self._flags = rest[: len(self._culprits)], rest[len(self._culprits) :]

    def repeat(
        self, step: Step, most: int, going: Node, others: Sequence[Callback] = (), **starts: Node
    ) -> State:
        """`repeat`, for steps that call this callback or the `others`. It ends once one goes wrong."""
        callbacks = [x for x in (self, *others) if x._can_fail or x._flags]

        def watched(state: State) -> dict[str, Node]:
            for callback in callbacks:
                callback._recall(state)
            changed = step(state)
            for callback in callbacks:
                changed |= callback._notes | {"going": changed["going"] & equal(callback._event, NO_EVENT)}
            return changed

        notes = {name: x for callback in callbacks for name, x in callback._notes.items()}
        final = repeat(watched, most, going, **starts, **notes)
        for callback in callbacks:
            callback._recall(final)
        return final

    def conclude_at(self, event: Node, flags: Node, arguments: Sequence[Node]) -> None:
        """`conclude`, after calls from the host, of which the one at `arguments` may have gone wrong."""
        self._note(event, arguments, [item(flags, k) for k in range(flags.size)])
        self.conclude()

    def conclude(self) -> None:
        """Raise the function's error, in the calls where it had one, and give its warnings."""
        flow = current_trace().flow
        if self._can_fail and flow.path is not None:
            flow.path.report(self._event)
        elif self._can_fail and (event := status_of(self._event)):
            if event > NEEDS_PYTHON:
                start_again(event)
            self._cannot_compile(
                self._culprits, "takes a branch that only Python can run, or a solver in it fails"
            )
        for flag, complaint in zip(self._flags, self._complaints, strict=True):
            warn_if(flag, complaint)
