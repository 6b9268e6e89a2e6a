"""SciPy's arguments, results and errors for `solve_ivp` and `odeint`."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import integrate
from scipy.integrate import ODEintWarning, OdeSolution
from scipy.optimize import OptimizeResult

from jitgrad.frontend import access
from jitgrad.ir.arithmetic import absolute, cast, equal, maximum, select
from jitgrad.ir.complex import imag, make_complex
from jitgrad.ir.complex import real as real_part
from jitgrad.ir.leaves import iota
from jitgrad.ir.node import Node
from jitgrad.ir.reductions import any_of
from jitgrad.ir.views import full, slice_axis
from jitgrad.libraries.scipy.solvers.callbacks import Callback, bound, real, scalar
from jitgrad.libraries.scipy.solvers.ode.events import Event
from jitgrad.libraries.scipy.solvers.ode.methods import METHODS, Implicit
from jitgrad.libraries.scipy.solvers.ode.step_control import Control, starts_and_widths
from jitgrad.libraries.scipy.solvers.ode.trajectory import Trajectory
from jitgrad.libraries.scipy.solvers.results import Record, Text, number, ragged
from jitgrad.libraries.scipy.solvers.status import Complaint, reject, status_of, warn, warn_if
from jitgrad.libraries.scipy.solvers.vectors import (
    EPS,
    FALSE,
    all_of,
    code,
    count_of,
    first_code,
    first_true,
    flat,
    held,
    is_finite,
    item,
    joined,
    leading,
    rows_at,
)
from jitgrad.tracer import Kind, TraceError, Tracer, Unsupported, as_node, concrete, fit, wrap
from jitgrad.tracer.flow import Inert
from jitgrad.tracer.provenance import is_own_file
from jitgrad.tracer.stand_in import StandIn

_STEP_OPTIONS = {"rtol", "atol", "max_step", "first_step"}
_JACOBIAN_HINTS = {"jac", "jac_sparsity", "lband", "uband"}  # not needed, as the graph gives the Jacobian
_LSODA_TOLERANCE, _LSODA_STEPS = 1.49012e-8, 500
_STEPS_PER_LSODA_STEP = 4


@functools.cache
def _messages() -> dict[int, str]:
    """SciPy's text for each status, from the smallest problems that end with it."""

    def halfway(t: float, y: object) -> float:
        return t - 0.5

    vars(halfway)["terminal"] = True
    ends = [integrate.solve_ivp(lambda t, y: [0], (0, 1), [0], events=x) for x in (None, halfway)]
    return {x.status: x.message for x in ends} | {-1: integrate.OdeSolver.TOO_SMALL_STEP}


def _packed(y: Node, is_complex: bool) -> Node:
    return joined([real_part(cast(y, complex)), imag(cast(y, complex))]) if is_complex else real(y)


def _unpacked(y: Node, is_complex: bool) -> Node:
    if not is_complex:
        return y
    half = y.shape[-1] // 2
    return make_complex(*(slice_axis(y, y.ndim - 1, slice(at, at + half)) for at in (0, half)))


class _Interpolant(StandIn, Inert):
    """`sol.sol`: the state, along the first axis, at a time or at each of a vector of times."""

    def __init__(self, path: Trajectory) -> None:
        self._path = path
        self.t_min, self.t_max = (
            wrap(select(path.control.direction * s > 0, path.times(code(0)), path.end)) for s in (1, -1)
        )

    def original_class(self) -> type:
        return OdeSolution

    def __call__(self, t: Any) -> Any:
        if (times := real(t)).ndim > 1:
            raise ValueError("give one time, or a vector of times")
        return wrap(_unpacked(self._path.states(times), self._path.control.is_complex)).T

    def rebuild(self) -> Any:
        raise TraceError("the dense output of solve_ivp cannot leave the function. Return its values instead")


def _events(events: Any, args: tuple[Any, ...], examples: list[Node], is_complex: bool) -> list[Event]:
    def event(given: Any) -> Event:
        is_routed = inspect.isfunction(given) and is_own_file(given.__code__.co_filename)
        original = vars(given)["__wrapped__"] if is_routed else given

        def attribute(name: str) -> Any:
            try:
                return access.get_attribute(original, name)
            except AttributeError:
                return 0

        function, most = bound(given, args), concrete(attribute("terminal")) or 0
        if int(most) != most or most < 0:
            raise ValueError("an event's `terminal` is True, False, or a count of occurrences")
        callback = Callback(
            "solve_ivp", lambda t, y: [scalar(function(t, Tracer(_unpacked(y.node, is_complex))))], examples
        )
        return Event(callback, held(scalar(attribute("direction"))), int(most))

    return [] if events is None else [event(x) for x in ([events] if callable(events) else events)]


def _control(t0: Node, t1: Node, size: int, is_complex: bool, options: dict[str, Any]) -> Control:
    rtol, atol = (held(real(options.get(name, x))) for name, x in (("rtol", 1e-3), ("atol", 1e-6)))
    longest = held(scalar(options.get("max_step", np.inf)))
    if atol.shape not in ((), (size,)):
        raise ValueError(f"`atol` needs one value, or one for each of the {size} states")
    reject(atol < 0, "`atol` is negative")
    reject(longest <= 0, "`max_step` must be above zero")
    text = f"`rtol` is too small for doubles, and has been raised to {100 * EPS:.2g}."
    warn_if(any_of(rtol < 100 * EPS), Complaint(UserWarning, text))
    return Control(
        held(t0), held(t1), fit(maximum(rtol, 100 * EPS), (size,)), atol, longest, None, is_complex
    )


def _checked_times(t_eval: Any, control: Control) -> Node:
    if (times := real(t_eval)).ndim != 1:
        raise ValueError("`t_eval` must be a vector")
    direction = control.direction
    outside = (direction * times < direction * control.start) | (direction * times > direction * control.end)
    reject(outside, "a time of `t_eval` is not within the span")
    if times.size > 1:
        is_unsorted = (direction * starts_and_widths(times)[1] <= 0) & ~equal(control.start, control.end)
        reject(is_unsorted, "`t_eval` is not properly sorted: it must run the way of `t_span`")
    return times


def _samples(
    path: Trajectory, times: Node | None, may_be_cut: bool
) -> tuple[Callable[[Node], Node], Node, int]:
    """The times of the result, by index, how many there are, and how many there could be."""
    if times is None:
        return path.times, path.points, path.control.capacity + 1
    direction = path.control.direction
    count = count_of(direction * times <= direction * path.reached)
    if not may_be_cut:
        return lambda _: times, code(times.size), times.size
    return lambda index: rows_at(times, index), count, times.size


def solve_ivp(
    fun: Any,
    t_span: Any,
    y0: Any,
    method: Any = "RK45",
    t_eval: Any = None,
    dense_output: Any = False,
    events: Any = None,
    vectorized: Any = False,
    args: Any = None,
    **options: Any,
) -> Any:
    name = method.__name__ if inspect.isclass(method) and method.__module__.startswith("scipy.") else method
    if name not in (*METHODS, "LSODA") and not inspect.isclass(method):
        raise ValueError(f"`method` must be one of {[*METHODS, 'LSODA']} or a subclass of OdeSolver")
    (t0, t1), given = map(scalar, t_span), as_node(y0)
    if given.ndim != 1:
        raise ValueError("the state `y0` must be a vector")
    if not given.size:
        raise Unsupported("its state is empty")
    try:
        args = () if args is None else tuple(args)
    except TypeError:
        raise TypeError("`args` must be a tuple: write `(x,)` for one argument") from None
    function, is_complex = bound(fun, args), given.dtype.kind == "c"
    start = _packed(given, is_complex)
    reject(~is_finite(start), "the state `y0` holds an infinity or a NaN")

    def rate(t: Any, packed: Any) -> list[Node]:
        y = Tracer(_unpacked(packed.node, is_complex))
        value = flat(as_node(function(t, y[:, None]))) if vectorized else as_node(function(t, y))
        return [_packed(fit(value, given.shape), is_complex)]

    field = Callback("solve_ivp", rate, [t0, start])
    is_explicit = name in ("RK23", "RK45", "DOP853")
    extra = [x for x, value in options.items() if x not in _STEP_OPTIONS and value is not None]
    field.refuse_if(
        method=inspect.isclass(name), **{x: x not in _JACOBIAN_HINTS for x in extra if not is_explicit}
    )
    if name in ("Radau", "BDF") and "jac_sparsity" in extra and options.get("jac") is None:
        pattern = options["jac_sparsity"]
        if (pattern.shape if hasattr(pattern, "shape") else np.shape(pattern)) != given.shape * 2:
            raise ValueError(f"`jac_sparsity` must have the shape {given.shape * 2}.")
    if is_explicit and extra:
        listed = ", ".join(f"`{x}`" for x in extra)
        warn(Complaint(UserWarning, f"These options have no effect with an explicit method: {listed}."))
    control, first_step = _control(t0, t1, given.size, is_complex, options), options.get("first_step")
    if first_step is not None:
        first_step = held(scalar(first_step))
        reject(first_step <= 0, "`first_step` must be above zero")
        reject(first_step > absolute(t1 - t0), "`first_step` is longer than the whole span")
    times = None if t_eval is None else _checked_times(t_eval, control)
    watched = _events(events, args, [t0, start], is_complex)
    path = Trajectory(field, METHODS.get(name), control, t0, start, t1, first_step, watched)

    def states(at: Node) -> Node:
        return _unpacked(path.states(at), is_complex)

    def along(times: Callable[[Node], Node], count: Node, capacity: int) -> tuple[Any, Any]:
        return ragged(times, count, capacity), ragged(lambda at: states(times(at)), count, capacity)

    may_halt, failed = any(event.most for event in watched), bool(status_of(path.failed))
    t, y = along(*_samples(path, times, may_halt or failed))
    met = [along(functools.partial(rows_at, x.times), x.number, x.times.size) for x in path.occurrences]
    attempts, is_stiff = path.search.attempts, isinstance(path.method, Implicit)
    status = code(-1) if failed else first_code((path.search.halted if may_halt else FALSE, 1))
    return Record(
        OptimizeResult,
        message=Text(status, _messages()),
        success=not failed,
        status=number(status) if may_halt else -int(failed),
        t=t,
        y=y.T,
        sol=_Interpolant(path) if dense_output else None,
        t_events=None if events is None else [x for x, _ in met],
        y_events=None if events is None else [x for _, x in met],
        nfev=number(attempts * path.method.calls + (2 if first_step is None else 1)),
        njev=number(attempts) if is_stiff else 0,
        nlu=number(attempts) if is_stiff else 0,
    )


def odeint(
    func: Any,
    y0: Any,
    t: Any,
    args: Any = (),
    Dfun: Any = None,
    col_deriv: Any = 0,
    full_output: Any = 0,
    ml: Any = None,
    mu: Any = None,
    rtol: Any = None,
    atol: Any = None,
    tcrit: Any = None,
    h0: Any = 0.0,
    hmax: Any = 0.0,
    hmin: Any = 0.0,
    ixpr: Any = 0,
    mxstep: Any = 0,
    mxhnil: Any = 0,
    mxordn: Any = 12,
    mxords: Any = 5,
    printmessg: Any = 0,
    tfirst: Any = False,
) -> Any:
    start, times = real(y0), real(t)
    if start.ndim > 1 or times.ndim != 1:
        raise ValueError("the state `y0` and the times `t` must be vectors")
    if not isinstance(args, tuple):
        raise TypeError("Extra arguments must be in a tuple.")
    if not start.size or not times.size:
        raise Unsupported("its state or its vector of times is empty")
    function, start, t0, t1 = bound(func, args), flat(start), item(times, 0), item(times, times.size - 1)
    widths = starts_and_widths(times)[1]
    reject(
        ~(all_of(widths >= 0) | all_of(widths <= 0)),
        "the times t must never fall, or never rise",
    )

    def rate(t: Any, y: Any) -> list[Node]:
        value = real(function(t, y) if tfirst else function(y, t))
        if value.ndim > 1 or value.size != start.size:
            raise RuntimeError(
                f"func gives rates of the shape {value.shape}, unlike the size of y0 ({start.size})."
            )
        return [flat(value)]

    field = Callback("odeint", rate, [t0, start], Kind.PYTHON)
    field.refuse_if(
        full_output=full_output, hmin=hmin, ixpr=ixpr, mxhnil=mxhnil, mxordn=mxordn != 12,
        mxords=mxords != 5, printmessg=printmessg,
    )  # fmt: skip
    rtol, atol = (fit(held(real(_LSODA_TOLERANCE if x is None else x)), start.shape) for x in (rtol, atol))
    longest, stops = held(scalar(hmax)), None if tcrit is None else held(flat(real(tcrit)))
    longest = select(longest > 0, longest, np.inf)
    control = Control(held(t0), held(t1), maximum(rtol, 100 * EPS), atol, longest, stops)
    most = _STEPS_PER_LSODA_STEP * (operator.index(mxstep) or _LSODA_STEPS)
    first_step = absolute(held(scalar(h0))) if h0 else None
    path = Trajectory(field, None, control, t0, start, t1, first_step, budget=most * widths.size)

    is_slow = starts_and_widths(path.steps_before(times))[1] >= most
    is_reached = held(control.direction * times) <= held(control.direction * path.reached)
    is_known = is_reached & (iota(times.size) <= first_true(is_slow))
    text = "Excess work done on this call, or the step size vanished: the solution may be singular."
    warn_if(~all_of(is_known), Complaint(ODEintWarning, text))
    states = path.states(times)
    return Tracer(states * leading(select(is_known, full((), 1, float), np.nan), states.shape))
