"""Loops as functions of parameters `p` and a series `x`. Those in ROLLED must not grow with the series."""

import collections
import dataclasses
import itertools
import math
from typing import NamedTuple

import numpy as np

ROLLED, UNROLLED = [], []


def rolled(function):
    ROLLED.append(function)
    return function


def unrolled(function):
    """One that may be unrolled, and is there to catch a wrong result."""
    UNROLLED.append(function)
    return function


@dataclasses.dataclass
class Body:
    position: float
    speed: float

    def push(self, force):
        self.speed += 0.1 * force
        self.position += 0.1 * self.speed


class Pair(NamedTuple):
    a: float
    b: float


def huber(r, delta):
    if abs(r) <= delta:
        return 0.5 * r * r
    return delta * (abs(r) - 0.5 * delta)


# What a loop runs over


@rolled
def over_an_array(p, x):
    total = 0
    for value in x:
        total = p[0] * total + value
    return total, value


@rolled
def over_zip_and_enumerate(p, x):
    total = 0.0
    for i, (a, b) in enumerate(zip(x[1:], x, strict=False), start=3):
        total = p[0] * total + a * b / i
    return total, i


@rolled
def backwards(p, x):
    total = 0.0
    for t in reversed(range(len(x))):
        total = p[0] * total + x[t]
    for t in range(len(x) - 1, 2, -3):
        total = p[1] * total + x[t] * x[-t]
    for value in reversed(x):
        total = p[2] * total + value
    return total, t


@rolled
def over_rows(p, x):
    total = np.zeros(2)
    for a, b in x.reshape(-1, 2):
        total += np.array([a * p[0], b * total[0]])
    return total


@rolled
def over_a_list_of_numbers(p, x):
    weights, total = [0.5 + 0.01 * k for k in range(len(x))], 0.0
    for weight, value in zip(weights, x, strict=True):
        total = total * p[0] + weight * value
    for t in range(len(x)):
        total = total * p[1] + weights[t]
    return total


@rolled
def series(p, x):
    total = 0.0
    for k in range(1, len(x)):
        total += (-1) ** k * p[0] ** k / (2 * k + 1) + math.sin(k * p[1]) / k**2 + (k % 3) * (k // 2) * 0.01
    return total


@rolled
def over_a_grid(p, x):
    grid, total = np.outer(x, x), 0.0
    for i, j in np.ndindex(grid.shape):
        total = total * p[0] + grid[i, j]
    for i, j in itertools.product(range(1, len(x), 2), range(3)):
        total = total * p[j] + x[i]
    for i in np.arange(1, len(x)):
        for j in range(i):
            total = total * p[1] + x[j] * x[i - 1]
    return total


@rolled
def over_combinations(p, x):
    total = 0.0
    for a, b in itertools.combinations(x.reshape(-1, 2)[:: len(x) // 20] * p[0], 2):
        total += np.linalg.norm(a - b)
    for i, j in itertools.permutations(range(len(x) // 4), r=2):
        total = total * p[1] + x[i] * j
    for a, b in itertools.product(x, [0.5, 1.5]):
        x[-1] += 0.1
        total = total * p[2] + a * b
    return total


@rolled
def looks_up_the_step(p, x):
    doses, extra, level = {0: 1.0, 7: 2.5, 12: 0.5}, {3: p[1], 9: p[2]}, 0.0
    for t in range(len(x)):
        if t in doses:
            level += doses[t]
        if t not in (4, 5) and t not in {15}:
            level = level * p[0] + extra.get(t, 0.0)
    return level


@rolled
def list_starts_with_a_python_number(p, x):
    terms = [0.5]
    for value in x.astype(np.float32):
        terms.append(value * 2)
    return np.array(terms), sum(terms), np.vstack(terms), p


# Nesting


@rolled
def pairs(p, x):
    total = 0.0
    for i in range(len(x)):
        for j in range(i + 1, len(x)):
            total += p[0] / (1 + (x[i] - p[1] * x[j]) ** 2)
    return total


@rolled
def inner_variable_after_an_empty_inner_loop(p, x):
    total, j = 0.0, -5
    for i in range(len(x) - 1, -1, -1):
        for j in range(i):
            total += p[0] * x[j] * 0.01
        total += j * p[1] * 0.01
    return total, j


@rolled
def table(p, x):
    n = len(x)
    cost = np.zeros((n + 1, n + 1))
    for i in range(1, n + 1):
        for j in range(1, n + 1):
            cost[i][j] = 0.1 * abs(x[i - 1] * p[0] - x[n - j]) + min(cost[i - 1, j], cost[i, j - 1] + p[1])
    return cost


@rolled
def newton_in_each_step(p, x):
    total = 0.0
    for value in x:
        root = 1.0
        while abs(root * root - (p[0] + value * value)) > 1e-13:
            root = 0.5 * (root + (p[0] + value * value) / root)
        total += root
    return total


@rolled
def short_loop_inside(p, x):
    state = np.ones(3)
    for value in x:
        for k in range(3):
            state[k] = p[k] * state[k - 1] + value
    return state


# Leaving


@rolled
def stops_early(p, x):
    total = 0.0
    for t in range(len(x)):
        total += p[0] * x[t] ** 2
        if total > 3:
            break
        total += 0.1
    else:
        total = -total
    return total, t


@rolled
def never_stops_early(p, x):
    total = 0.0
    for t in range(len(x)):
        if total > 1e9:
            break
        total += p[0] * x[t]
    else:
        total = -total
    return total, t


@rolled
def skips(p, x):
    total, count = 0.0, 0
    for value in x:
        if value < -0.5:
            continue
        count += 1
        if value > 1 or count % 4 == 0:
            continue
        total += np.sqrt(value + 0.5) * p[0]
    return total / count, count


@rolled
def returns_early(p, x):
    guess = p[0]
    for step in range(len(x)):
        change = (guess**3 - 2 * p[1]) / (3 * guess**2)
        if abs(change) < 1e-12:
            return guess, step
        guess -= change
    raise RuntimeError("no convergence")


@rolled
def converges(p, x):
    guess, error, steps = p[0], 1.0, 0
    while error > 1e-13 and steps < 1000:
        better = np.cos(guess) * p[1]
        error, guess = abs(better - guess), better
        steps += 1
    return better, steps


@rolled
def while_true(p, x):
    t, total = 0, 0.0
    while True:
        total = p[0] * total + x[t]
        t += 1
        if t == len(x):
            break
    return total, t


@rolled
def while_with_else(p, x):
    t, total = 0, 0.0
    while t < len(x):
        total += p[0] * x[t]
        if total > 1e6:
            break
        t += 1
    else:
        total *= 2
    return total


# Branches


@rolled
def every_kind_of_branch(p, x):
    total, best, where = 0.0, -np.inf, -1
    for t, value in enumerate(x):
        if value > 1:
            gain = p[0]
        elif -0.5 < value <= 0.2 and not t % 2:
            gain = p[1] * value
        else:
            gain = 0
        total += (
            gain + (value if value > 0 else p[2] * value) + max(value * p[0], 0.1) + huber(value * p[1], 0.4)
        )
        if value * p[0] > best:
            best, where = value * p[0], t
    return total, best, where


@rolled
def untaken_arms_do_not_poison(p, x):
    total = 0.0
    for t, value in enumerate(x):
        if value > 0:
            total += math.log(value * p[0]) + np.sqrt(value * p[1])
        if t + 1 < len(x):
            total += x[t + 1] * p[2]
        assert value < 100, "too large"
    return total


@rolled
def first_step_differs(p, x):
    previous, total = None, 0.0
    for value in x:
        if previous is not None:
            total += p[0] * value * previous
        previous = value
    return total


@rolled
def variable_of_the_step_before(p, x):
    total = 0.0
    for t in range(len(x)):
        if t > 0:
            total += p[0] * before  # noqa: F821
        before = x[t] * p[1]  # noqa: F841
    return total


@rolled
def flag(p, x):
    is_on, total = False, 0.0
    for t in range(len(x)):
        if is_on is True:
            total += p[0] * x[t]
        is_on = not is_on
    return total, is_on


@rolled
def sum_becomes_an_array(p, x):
    total = 0
    for value in x:
        total = total + p * value
    return total


@rolled
def single_precision(p, x):
    total, other = 0.0, 0.1
    for value in x.astype(np.float32):
        total = 0.5 * total + value
        other = other * 0.5 + value
    return total, other, p


@rolled
def conditional_writes(p, x):
    counts, level = np.zeros(3), np.ones(3)
    for value in x:
        if value > 0:
            counts[int(value) % 3] += p[0] * value
            level = level * p[1]
        else:
            counts[2] -= value
    return counts, level


# Arrays


@rolled
def fills_with_lags(p, x):
    h = np.zeros(len(x))
    for t in range(2, len(x)):
        h[t] = p[0] * h[t - 1] - p[1] * h[t - 2] + x[t]
    return h


@rolled
def fills_through_views_and_containers(p, x):
    grid, body = {"u": np.zeros((len(x), 2))}, Body(np.zeros(len(x) + 1), 0.0)
    inner = body.position[1:]
    for t in range(1, len(x)):
        row = grid["u"][t]
        row[0] = p[0] * grid["u"][t - 1, 1] + x[t]
        row[1:] += row[0] * p[1]
        inner[t] = body.position[t] * p[2] + row[1]
    return grid, body.position


@rolled
def writes_its_argument(p, x):
    for t in range(1, len(x)):
        x[t] += p[0] * x[t - 1]
    return x


@rolled
def writes_what_it_runs_over(p, x):
    total = 0.0
    for t, value in enumerate(x):
        x[(t + 1) % len(x)] += p[0] * value
        total += value
    return total


@rolled
def swaps_buffers(p, x):
    old, new = x.copy(), np.zeros_like(x)
    for _ in range(len(x)):
        new[1:-1] = old[1:-1] + 0.2 * p[0] * (old[2:] - 2 * old[1:-1] + old[:-2])
        new[0], new[-1] = p[1], new[-2]
        old, new = new, old
    return old, new


@rolled
def keeps_the_last_two(p, x):
    before = now = x
    for _ in range(len(x)):
        after = 2 * now - before + 0.1 * p[0] * (np.roll(now, 1) - now)
        after[0] = 0
        before, now = now, after
    return before, now


@rolled
def moving_windows(p, x):
    y = np.zeros(len(x) + 2)
    for t in range(3, len(x)):
        y[t] = np.dot(p, y[t - 3 : t][::-1]) * 0.3 + x[t - 2 : t + 1].mean()
        y[t + 1 : t + 3] += 0.1 * y[t]
    return y


@rolled
def growing_windows(p, x):
    y = np.zeros(len(x))
    for t in range(1, len(x)):
        y[t] = p[0] * np.dot(x[:t], y[:t]) / t + np.sum(np.exp(-p[1] * (x[t + 1 :] - x[t]) ** 2)) * 0.1
        y[t] += x[:t].mean() * p[2] + np.max(x[t:] * p[0]) + y[:t] @ x[:t][::-1] * 0.01 + len(x[t:]) * 0.01
    return y


@rolled
def substitution(p, x):
    n = len(x)
    lower, b = np.outer(x, x) * 0.05 * p[0] + 2 * np.eye(n), x * p[1]
    for i in range(n):
        b[i] /= lower[i, i]
        b[i + 1 :] -= lower[i + 1 :, i] * b[i]
    return b


@rolled
def distances_to_later_points(p, x):
    points, total = x.reshape(-1, 2) * p[0], 0.0
    for i in range(len(points) - 1):
        gaps = points[i + 1 :] - points[i]
        total += np.sum(1 / np.sqrt(np.sum(gaps**2, axis=1))) + np.linalg.norm(gaps, axis=1).sum()
    return total


# Objects and lists


@rolled
def changes_an_object(p, x):
    body, state, window = Body(0.0, p[0]), {"sum": 0.0}, collections.deque([0.0] * 3, maxlen=3)
    for value in x:
        body.push(value - p[1] * body.position)
        window.append(body.speed)
        state["sum"] += window[0]
    return body.position, state


@rolled
def rebuilds_containers(p, x):
    body, pair, state = Body(0.0, p[0]), Pair(1.0, 0.0), [1.0, 2.0]
    for value in x:
        body = Body(body.position + body.speed * 0.1, body.speed * p[1] + value)
        pair = Pair(pair.b * p[0], pair.a + value)
        state = [state[1] * p[2], state[0] + value]
    return body.position, pair, state


@rolled
def changes_a_nonlocal(p, x):
    total = 0.0

    def add(value):
        nonlocal total
        total = p[0] * total + value

    for value in x:
        add(value)
    return total


@rolled
def appends(p, x):
    levels, states, errors = [1.0], [p], []
    for t, value in enumerate(x):
        levels.append(p[0] * levels[-1] + value + 0.1 * levels[t])
        states.append(np.tanh(states[-1] * value))
        errors.append((value - levels[-2], len(errors)))
    return np.array(levels), np.stack(states, axis=1), np.array(errors), sum(levels), levels[-1], len(levels)


@rolled
def reads_a_filled_list_in_later_loops(p, x):
    states, total = [p], 0.0
    for value in x:
        states.append(np.tanh(states[-1] + value))
    for state in reversed(states):
        total = total * p[0] + state[1]
    for t in range(1, len(states)):
        total += states[t] @ states[t - 1]
    return total, sum(state[0] ** 2 for state in states)


@rolled
def state_is_a_long_list(p, x):
    cells = [value * p[0] for value in x]
    for _ in x:
        cells = [0.5 * cells[i] + p[1] * cells[i - 1] for i in range(len(cells))]
    return np.array(cells)


@rolled
def appends_in_nested_loops(p, x):
    terms = []
    for a in x:
        for b in x:
            terms.append(a * p[0] - b)
    return np.array(terms)


@rolled
def appends_to_an_attribute(p, x):
    body = Body([], p[0])
    for value in x:
        body.speed = body.speed * p[1] + value
        body.position.append(body.speed)
    return np.mean(body.position), np.array(body.position), body.position[3]


@rolled
def appends_until_converged(p, x):
    history = [p[0]]
    while len(history) < 2 or abs(history[-1] - history[-2]) > 1e-13:
        history.append(np.cos(history[-1]) * p[1])
    return history[-1]


@rolled
def comprehensions(p, x):
    n = len(x)
    squares = [(p[0] * value - t) ** 2 / n**2 for t, value in enumerate(x)]
    pairs = sum(p[1] * x[i] * x[j] for i in range(n) for j in range(i) if x[i] > x[j])
    grid = np.array([[p[2] * a - b for a in x] for b in x])
    return np.array(squares), pairs, grid, sum([np.exp(p * value) for value in x])


@rolled
def slices_and_extremes_of_a_list(p, x):
    levels = [1.0]
    for value in x:
        levels.append(p[0] * levels[-1] + value)
    later = levels[1:]
    return np.array(later) - x, np.mean(levels[:-1:2]), max(abs(a - p[1]) for a in later), min(-a for a in x)


@rolled
def seeded_draws(p, x):
    rng, level = np.random.default_rng(3), 0.0
    for _ in range(len(x)):
        level = p[0] * level + rng.normal(0.0, p[1]) + rng.uniform(size=2).sum() + rng.integers(5)
    return level, rng.normal()


# Traps


@unrolled
def alias_made_before_the_loop(p, x):
    a = p * 1
    b = a
    for value in x:
        a[0] += value
        a = a * 0.9
    return a, b


@unrolled
def alias_made_in_the_loop(p, x):
    a, b = p * 1, p * 2
    for value in x:
        a[0] += value * b[0] * 0.1
        b = a
    b[1] = 7
    return a, b


@unrolled
def view_read_after_its_base_changes(p, x):
    grid = x.reshape(-1, 2) * p[0]
    for i in range(len(grid)):
        row = grid[i]
    grid[-1] = 5
    return row * 1


@unrolled
def view_written_after_the_loop(p, x):
    grid = x.reshape(-1, 2) * p[0]
    for row in grid:  # noqa: B007
        pass
    row[0] = 9
    return grid


@unrolled
def view_of_the_step_before(p, x):
    grid, before = x.reshape(-1, 2) * p[0], p[:2] * 1
    for row in grid:
        grid *= 0.9
        row += before
        before = row
    return grid


@unrolled
def swap_with_a_third_name(p, x):
    a, b = p * 1, p * 2
    first = a
    for value in x[1:]:
        b[:] = a * 0.5 + value
        a, b = b, a
    return first, a


@unrolled
def branch_chooses_which_array_to_write(p, x):
    a, b = p * 1, p * 2
    for value in x:
        target = a if value > 0 else b
        target[0] += value
    return a, b


@unrolled
def branch_may_copy(p, x):
    a = p * 1
    b = a
    for value in x:
        if value > 1:
            a = a.copy()
        a += value
    return a, b


@unrolled
def appends_one_array_many_times(p, x):
    state, seen = p * 1, []
    for value in x:
        state += value
        seen.append(state)
    return np.array(seen)


@unrolled
def appends_then_overwrites(p, x):
    state, seen = p * 1, []
    for value in x:
        state[0] = 0
        state = state + value
        seen.append(state)
    return np.array(seen)


@unrolled
def writes_the_last_item_by_another_name(p, x):
    state, seen = p * 1, []
    for value in x:
        state = state + value
        seen.append(state)
    state[0] = 100
    return np.array(seen)


@unrolled
def writes_an_item_that_is_repeated(p, x):
    state, seen = p * 1, []
    for _ in x:
        seen.append(state)
    seen[0][1] = 3
    return seen[5] * 1, state


@unrolled
def writes_the_item_before(p, x):
    seen = [p * 1]
    for value in x:
        seen[-1][0] = value
        seen.append(seen[-1] * 0.5)
    return np.array(seen)


@unrolled
def list_with_two_names(p, x):
    seen = []
    holder = {"seen": (seen,)}
    for value in x:
        seen.append(value * p[0] + len(holder["seen"][0]))
    return holder


@unrolled
def reads_the_whole_list(p, x):
    seen = [1.0]
    for value in x:
        seen.append(sum(seen) * 0.1 * p[0] + value + seen[0] + max(seen))
    return seen


@unrolled
def appends_sometimes(p, x):
    kept = []
    for value in x:
        if value > 0:
            kept.append(value * p[0])
    return kept, [value for value in x if value < p[0]]


@unrolled
def grows_the_list_that_it_runs_over(p, x):
    work = list(x[:10])
    for value in work:
        if len(work) < 25:
            work.append(value * p[0])
    return work


@unrolled
def changes_the_list_that_it_runs_over(p, x):
    work, total = list(x), 0.0
    for value in work:
        work[-1] = work[-1] + value * p[0]
        total += value
    return total


@unrolled
def two_names_for_a_new_list(p, x):
    a = b = [0.0]
    for value in x:
        a = b = [a[0] * p[0] + value]
    a[0] = 5.0
    return b


@unrolled
def changes_a_list_then_replaces_it(p, x):
    state = [p[0], 0.0]
    first = state
    for value in x:
        state[1] = value
        state = [state[0] + state[1], 0.0]
    return first, state


@unrolled
def closures_see_the_last_value(p, x):
    late, bound = [], []
    for t in range(len(x)):
        late.append(lambda: x[t] * p[0])  # noqa: B023
        bound.append(lambda t=t: x[t] * p[1])
    return [f() for f in late + bound + [lambda: k for k in range(12)]]  # noqa: B023


@unrolled
def appends_closures_and_lists(p, x):
    scaled, terms, nested, state, states = [], [], [], [p[0]], []
    for value in x:
        scaled.append(lambda y, value=value: y * value)
        p = p * 0.99
    for value in x:
        terms.append(value)
        nested.append(terms)
    for value in x:
        states.append(state)
        state = [state[0] + value]
    return [f(p[0]) for f in scaled], nested[3], states


@unrolled
def catches_an_error_that_only_tracing_raises(p, x):
    total = 0.0
    for t in range(len(x)):
        try:
            total += int.bit_length(t) * p[0]
        except TypeError:
            total = -1.0
    return total


@unrolled
def closure_outlives_the_loop(p, x):
    for value in x:
        scale = value * p[0]

        def scaled(y, scale=scale):
            return y * scale

    return scaled(2.0)


@unrolled
def consumes_an_iterator(p, x):
    values, total = iter(x), 0.0
    for _ in range(len(x) - 1):
        total = total * p[0] + next(values)
    return total, next(values)


@unrolled
def looks_up_a_missing_key(p, x):
    weights, total = dict.fromkeys(range(14), 0.5), 0.0
    try:
        for t in range(len(x)):
            total += weights[t] * p[0]
    except KeyError as error:
        return total, error.args
    return total


@unrolled
def changes_the_objects_that_it_runs_over(p, x):
    bodies, same = tuple(Body(value, p[0]) for value in x), [Body(0.0, p[1])] * len(x)
    for body in bodies:
        body.push(1.0)
    for body in same:
        body.push(1.0)
    for body in tuple(same):
        body.push(2.0)
    return [body.position for body in bodies], same[3].position


@unrolled
def exhausts_an_iterator(p, x):
    values, total = iter(x), 0.0
    try:
        for _ in range(2 * len(x)):
            total = total * p[0] + next(values)
    except StopIteration:
        return -total
    return total


@unrolled
def recursion(p, x):
    def power(n):
        if n == 0:
            return 1.0
        return power(n - 1) * p[0] + 0.1

    def halved(value):
        return value if abs(value) < 0.3 else halved(value / 2)

    return power(500), sum(halved(value * p[1]) for value in x)


@unrolled
def fills_a_dict_and_a_set(p, x):
    found, seen, names = {}, set(), ""
    for t in range(len(x)):
        found[f"k{t:02}"] = x[t] * p[0]
        seen.add(t % 5)
        names += "ab"[t % 2]
    return found, sorted(seen), names


@unrolled
def fails_to_roll_late_in_the_body(p, x):
    log, counts, state = [], {"steps": 0}, p * 1
    for t in range(len(x)):
        log.append(t)
        counts["steps"] += 1
        state *= 0.9
        state = np.append(state, x[t])
    return log, counts, state


@unrolled
def needs_python_in_one_late_step(p, x):
    total, notes = 0.0, []
    for t in range(len(x)):
        total += x[t] * p[0]
        if t == 11:
            notes.append(str(t))
    return total, notes


@unrolled
def catches_errors(p, x):
    total = 0.0
    for t in range(len(x)):
        try:
            total += x[t + 3] * p[0] + 1 / (t - 7)
        except (IndexError, ZeroDivisionError):
            total -= 1
        finally:
            total *= 0.9
    return total


@unrolled
def swallows_everything(p, x):
    total = 0.0
    for t in range(len(x)):
        try:
            total += {2: 1.0, 9: 2.0}[t] * p[0]
        except:  # noqa: E722
            total += 0.1
    return total


@unrolled
def catches_the_error_outside(p, x):
    h = np.zeros(len(x))
    try:
        for t in range(len(x)):
            h[t] = p[0] * t
            h[t] += x[t + 5]
    except IndexError:
        h[0] = t
    return h


@unrolled
def huge_integers(p, x):
    a, b, factorial, total = 0, 1, 1, 0.0
    for k in range(1, 120):
        a, b = b, a + b
        factorial *= k
        total += p[0] * (a / b) + p[1] / float(factorial)
    return total, b % 1000


@unrolled
def branch_chooses_a_string(p, x):
    total = 0.0
    for value in x:
        side = "up" if value > 0 else "down"
        total += {"up": p[0], "down": p[1]}[side] * value
    return total, side


@unrolled
def set_in_some_steps_only(p, x):
    for t in range(len(x)):
        if x[t] > 0.5:
            last = x[t] * p[0]
    return last


@unrolled
def zero_steps(p, x):
    t, total = -1, p[0]
    for t in range(len(x), 3):
        total += x[t]
    for value in x[:0]:
        total += value
    while total > 100:
        total -= 1
    return t, total


@unrolled
def windows_cut_short(p, x):
    total = 0.0
    for t in range(len(x)):
        total += np.sum(x[t - 2 : t]) * p[0] + np.sum(x[t : t + 3]) * p[1] + np.sum(x[max(0, t - 2) : t])
    return total


@unrolled
def list_of_arrays(p, x):
    layers = [p * value for value in x]
    state = p
    for layer in layers:
        layer += 1
        state = np.tanh(state * layer)
    return state, layers[2]


@unrolled
def writes_the_items_of_a_filled_list(p, x):
    states, total = [], 0.0
    for value in x:
        states.append(p * value)
    for t in range(len(states)):
        one, other = states[t], states[t // 2]
        one += 1
        total += other[0]
    return total, np.array(states)


@unrolled
def identity_of_arrays(p, x):
    a = b = p * 1
    count = 0
    for value in x:
        count += a is b
        a = a + value
    return count, a


@rolled
def writes_a_short_list_by_step(p, x):
    season = [p[0], p[1], p[2]]
    for t, value in enumerate(x):
        season[t % 3 - 1] = 0.5 * season[t % 3] + p[0] * value
    return season


@rolled
def runs_over_many_small_arrays(p, x):
    total = 0.0
    for point in POINTS:
        total += np.sin(point @ p)
    return total * x[0]


POINTS = [np.full(3, 0.1 * k) for k in range(40)]


@rolled
def counts_around_the_step(p, x):
    total = 0.0
    for t in range(len(x)):
        total += x[t] * np.sin(np.arange(t - 1, t + 2) @ p)
    return total
