"""Functions of a point and a list of records, each with the maker of its records."""

import collections
import dataclasses
import functools
import itertools
import math
import operator
from typing import NamedTuple

import numpy as np

ROLLED, UNROLLED = [], []


def on(make, group=ROLLED):
    def register(function):
        group.append((function, make))
        return function

    return register


class Edge(NamedTuple):
    start: int
    end: int
    offset: np.ndarray


@dataclasses.dataclass
class Node:
    number: int
    mass: float


@dataclasses.dataclass
class Spring:
    a: Node
    b: Node
    rest: np.ndarray
    name: str

    def energy(self, x):
        return self.a.mass * np.sum((x[self.a.number] - x[self.b.number] - self.rest) ** 2)


class Anchor:
    __slots__ = ("number", "strength")

    def __init__(self, number, strength):
        self.number, self.strength = number, strength

    def energy(self, x):
        return self.strength * np.sum(np.cos(x[self.number]))


def edges(n, rng):
    return [(i % 5, int(rng.integers(5)), rng.normal(size=2)) for i in range(n)]


def named_edges(n, rng):
    return tuple(Edge(*edge) for edge in edges(n, rng))


def arrays(n, rng):
    return list(rng.normal(size=(n, 2)).copy())


def ragged_arrays(n, rng):
    return [rng.normal(size=(k % 6, 2)) for k in range(n)]


def subjects(n, rng):
    return [
        {
            "name": f"subject {k}",
            "group": "abc"[k % 3],
            "site": k // 4,
            "dose": 2 if k % 4 else rng.random(),
            "limit": None if k % 2 else rng.random(),
            "times": rng.random(1 + k % 5),
            "seen": rng.normal(size=1 + k % 5),
            "body": {"weight": np.float64(rng.random()), "place": [rng.random(), rng.random()]},
            "visits": [(j, rng.random()) for j in range(k % 4)],
            "notes": {k},
        }
        for k in range(n)
    ]


def patches(n, rng):
    return [
        {"site": f"s{k % 11}", "nodes": [*range(1 + k % 3)], "block": rng.random((1 + k % 3, 1 + k % 2))}
        for k in range(n)
    ]


def by_name(n, rng):
    return {x["name"]: x for x in subjects(n, rng)}


def springs(n, rng):
    nodes = [Node(k, rng.random()) for k in range(5)]
    made = [Spring(nodes[i], nodes[j], rest, str(k)) for k, (i, j, rest) in enumerate(edges(n, rng))]
    for spring in made:
        spring.others = made  # a cycle, which is never read
    return made


def springs_and_anchors(n, rng):
    return [x if k % 3 else Anchor(k % 5, rng.random()) for k, x in enumerate(springs(n, rng))]


def in_a_dict(n, rng):
    return {"edges": edges(n, rng), "scale": 2.0}


def strain(x, i, j, offset):
    return np.sum((x[j] - x[i] - offset) ** 2)


@on(edges)
@on(named_edges)
def unpacked(x, records):
    total = 0.0
    for i, j, offset in records:
        total += strain(x, i, j, offset)
    return total, j, offset


@on(edges)
def spread(x, records):
    return sum(strain(x, *edge) for edge in records) / len(records)


@on(named_edges)
def by_field(x, records):
    return np.array([x[edge.start] @ edge.offset for edge in reversed(records)])


@on(edges)
def at_a_moving_index(x, records):
    if records is None or not records:
        return 0.0
    return max(strain(x, *records[k - 1]) * records[k][2][0] for k in range(len(records)))


@on(edges)
def in_pairs(x, records):
    apart = sum(x[a[0]] @ b[2] for a, b in zip(records, records[2:], strict=False))
    return apart + sum(x[a[1]] @ b[2] for a, b in itertools.pairwise(records))


@on(edges)
def as_a_recurrence(x, records):
    x = x.copy()
    for k, (i, j, offset) in enumerate(records):
        x[i] += np.sin(x[j] + offset) / (k + 1)
    return x


@on(in_a_dict)
def behind_a_key(x, data):
    return data["scale"] * spread(x, records=data["edges"])


@on(arrays)
def of_arrays(x, records):
    return sum(np.tanh(x @ row) for row in records)


@on(ragged_arrays)
def of_ragged_arrays(x, records):
    return sum(np.sum(np.tanh(rows @ x[0])) * len(rows) for rows in records)


def misfit(x, subject):
    curve = subject["dose"] * np.exp(-x[0, 0] * subject["times"]) * subject["body"]["weight"]
    return np.sum((curve - subject["seen"]) ** 2)


@on(subjects)
def of_dicts(x, records):
    return sum(misfit(x, subject) + np.array(subject["body"]["place"]) @ x[1] for subject in records)


@on(subjects)
def with_labels_and_gaps(x, records):
    total, rows = 0.0, {"a": 0, "b": 1, "c": 4}
    for subject in records:
        total += x[rows[subject["group"]], 0] * subject["dose"]
        if subject.get("limit") is not None:
            total += subject["limit"] * x[2, 1]
    return total


@on(subjects)
def with_inner_lists(x, records):
    total = 0.0
    for subject in records:
        for k, value in subject["visits"]:
            total += np.sin(x[k, 0] * value) / len(subject["visits"])
    return total


@on(by_name)
def of_values(x, records):
    return sum(misfit(x, s) for s in records.values()) + sum(s["dose"] for _, s in records.items())


@on(springs)
@on(springs_and_anchors)
def of_objects(x, records):
    return sum(element.energy(x) for element in records)


@on(springs)
def with_an_exit(x, records):
    total = 0.0
    for spring in records:
        if spring.a is None or total > 1e6:
            break
        total += spring.energy(x)
    return total


def total_strain(x, records):
    return sum(strain(x, i, j, offset) for i, j, offset in records)


def table(n, rng):
    return tuple(map(np.array, zip(*edges(n, rng), strict=True)))


@on(table)
def zip_made_before(x, columns):
    return total_strain(x, zip(*columns, strict=True))


@on(edges)
def iterators_made_before(x, records):
    terms = (strain(x, *edge) for edge in records)
    roots = map(np.sqrt, terms)
    numbered = enumerate(roots, 1)
    return sum(root / k for k, root in numbered)


@on(edges)
def filtered_before(x, records):
    terms = (strain(x, i, j, offset) for i, j, offset in records if i != j)
    return sum(terms) + min(map(lambda edge: x[edge[0]] @ edge[2], records))  # noqa: C417


@on(arrays)
def pairs_made_before(x, records):
    pairs = itertools.combinations(range(len(records)), 2)
    return sum(np.sin(records[i] @ x[0] - records[j] @ x[1]) for i, j in pairs)


SITES = {f"s{k}": k % 5 for k in range(11)}


@on(patches)
def with_many_labels(x, records):
    effects = {site: x[row, 1] * row for site, row in SITES.items()}
    return sum(x[SITES[patch["site"]], 0] * effects[patch["site"]] for patch in records)


@on(patches)
def with_lists_as_indices(x, records):
    return sum(
        np.sum(np.sin(x[patch["nodes"]].T @ patch["block"]) * x[patch["nodes"], 0].sum()) for patch in records
    )


@on(edges)
def in_other_folds(x, records):
    apart = filter(lambda edge: edge[0] != edge[1], records)
    product = math.prod(np.cos(0.1 * strain(x, *edge)) for edge in iter(records))
    state = functools.reduce(lambda y, edge: np.sin(y + edge[2]), records, x[0])
    return sum((strain(x, *edge) for edge in apart), start=product * state)


@on(edges)
def listed(x, records):
    return np.array(list(map(lambda edge: strain(x, *edge), records)))  # noqa: C417


@on(edges)
def with_closures(x, records):
    return np.array([(lambda k: x[k, i % 2] * offset[0])(j) for i, j, offset in records])


def residuals(x, records):
    return [subject["seen"] - np.exp(-x[0, 0] * subject["times"]) for subject in records]


def roughness(parts):
    return sum(np.sum(np.diff(part) ** 2) for part in parts)


@on(subjects)
def with_a_list_from_a_helper(x, records):
    parts = residuals(x, records)
    return np.hstack(residuals(x, records)), roughness(parts), np.concatenate(parts, axis=0), len(parts)


@on(subjects)
def extended_by_arrays(x, records):
    misfits, parts = [], [x[2]]
    for subject in records:
        misfits.extend(subject["seen"] * x[0, 0])
        parts.append(subject["times"] * x[0, 1])
    misfits.extend(subject["dose"] * x[1, 0] for subject in records)
    return np.array(misfits), np.concatenate(parts)


@on(subjects)
def with_two_lists_from_a_helper(x, records):
    def both():
        early, late = [], []
        for subject in records:
            early.append(subject["seen"] * x[0, 0])
            late.append(subject["times"] * x[0, 1])
        return early, late

    early, late = both()
    return np.concatenate(early) @ np.concatenate(late)


def letters(n, rng):
    return "".join(rng.choice(list("acgt"), 60 + n)), {(k % 5, k) for k in range(60 + n)}


@on(letters)
def of_a_string_and_a_set(x, records):
    state, rows = x[4], {"a": 0, "c": 1, "g": 2, "t": 3}
    for letter in records[0]:
        state = np.tanh(state + x[rows[letter]])
    return state * sum(x[i, 0] * k for i, k in records[1]) / 100


# What a copy of a record could not do.


@on(subjects, UNROLLED)
def writes_an_entry(x, records):
    for subject in records:
        subject["dose"] = subject["dose"] * 2
    return of_dicts(x, records)


@on(edges, UNROLLED)
def writes_to_an_array(x, records):
    for _, _, offset in records:
        offset *= 0.5
    return spread(x, records)


@on(edges, UNROLLED)
def writes_after_the_loop(x, records):
    total, _, last = unpacked(x, records)
    last[0] = 7.0
    return total


@on(subjects, UNROLLED)
def writes_by_another_name(x, records):
    records[3]["dose"] = 9.0
    records[4]["seen"][0] += 1.0
    return of_dicts(x, records)


@on(springs, UNROLLED)
def writes_and_restores(x, records):
    node, total = records[0].a, 0.0
    for spring in records:
        old, node.mass = node.mass, 3.0
        total += spring.energy(x)
        node.mass = old
    return total


@on(springs, UNROLLED)
def moves_each_and_restores(x, records):
    total = 0.0
    for spring in records:
        old, spring.a.mass = spring.a.mass, 3.0
        total += spring.b.mass * x[0, 0]
        spring.a.mass = old
    return total


@on(edges, UNROLLED)
def grows_the_list(x, records):
    before = spread(x, records)
    records.append((0, 1, np.ones(2)))
    return before + spread(x, records)


@on(springs, UNROLLED)
def asks_which_object(x, records):
    first = records[0].a
    return sum(spring.energy(x) for spring in records if spring.a is first or spring.a is spring.b)


@on(named_edges, UNROLLED)
def asks_which_tuple(x, records):
    return sum(x[a.start] @ b.offset for a in records for b in records if a is not b)


@on(edges, UNROLLED)
def asks_which_array(x, records):
    return sum(x[i] @ offset for i, _, offset in records if offset is not records[2][2])


@on(springs_and_anchors, UNROLLED)
def looks_records_up(x, records):
    chosen, listed = {records[0]: 2.0, records[3]: 5.0}, [records[6]]
    anchors = (r for r in records if isinstance(r, Anchor))
    return sum((chosen.get(r, 1.0) + listed.count(r)) * r.energy(x) for r in anchors)


@on(subjects, UNROLLED)
def keeps_a_record(x, records):
    kept = [subject for subject in records if subject["group"] == "a"]
    for subject in records:
        best = subject
    best["dose"] = kept[1]["dose"] = 5.0
    return of_dicts(x, kept)


@on(subjects, UNROLLED)
def reads_the_names(x, records):
    return sum(len(subject["name"]) * misfit(x, subject) + len(subject["notes"]) for subject in records)


@on(subjects, UNROLLED)
def sorts_and_counts(x, records):
    counts = collections.Counter(subject["group"] for subject in records)
    return counts["a"] * of_dicts(x, sorted(records, key=operator.itemgetter("group")))


@on(arrays, UNROLLED)
def gives_the_list_to_numpy(x, records):
    nested = {"both": [records, records]}
    return np.array(nested["both"]) @ x[0] + np.stack(records) @ x[1], isinstance(records, list), records


@on(edges, UNROLLED)
def uses_an_iterator_twice(x, records):
    terms = (strain(x, *edge) for edge in records)
    for term in terms:
        if term > 3:
            break
    return next(terms) + 2 * sum(terms) + sum(terms)


@on(edges, UNROLLED)
def takes_an_iterator_in_pairs(x, records):
    terms = map(lambda edge: strain(x, *edge), records)  # noqa: C417
    return sum(a * b for a, b in zip(terms, terms, strict=False))


@on(edges, UNROLLED)
def keeps_closures(x, records):
    late = [lambda: x[i] @ offset for i, _, offset in records]  # noqa: B023
    return late[0]() + 2 * late[5]()


@on(subjects, UNROLLED)
def edits_a_list_from_a_helper(x, records):
    def doubled(parts):
        parts[1] *= 2
        parts.append(x[0])
        return parts

    parts = residuals(x, records)
    both = [parts, doubled(parts)]
    return np.concatenate(both[0]), both[1] is parts, residuals(x, records) + parts
