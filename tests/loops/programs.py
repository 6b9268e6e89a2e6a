"""Random Python programs that loop, branch, alias arrays and change containers."""

import random

HEADER = """
import numpy as np
from types import SimpleNamespace

def bump(array, amount):
    if amount > 0.3:
        array[0] += amount
        return array
    return array * 0.9

def program(p, x):
    s, r, k = p[0] * 1, 0.5, 0
    a, b, c = p * 1, p + 1, np.zeros(3)
    grid, line = np.outer(x, p), x * p[1]
    box, found = SimpleNamespace(s=0.0, a=p * 2), {"s": p[2] * 1, "a": p * 3}
    numbers, arrays, pair = [0.25], [p - 1], [p[0] * 1, 1.0]
    i = j = 0
    seen, hits = None, []
"""
SCALARS = ["s", "r", "box.s", "found['s']"]
ARRAYS = ["a", "b", "c", "a", "b", "box.a", "found['a']"]
RESULTS = [
    *SCALARS, "k", "i", "j", "a", "b", "c", "box.a", "found['a']", "grid", "line", "x", "np.array(numbers)",
    "np.array(arrays)", "pair", "numbers[-1]", "seen", "np.array(hits)", "list(found.values())",
]  # fmt: skip


class Writer:
    def __init__(self, seed):
        self.rng = random.Random(seed)

    def one(self, *options):
        return self.rng.choice(options)

    def index(self):
        return self.one("i", "i", "j", "i - 1", "k % 5", "(i * 3) % len(x)", "2", "-1 - i")

    def scalar(self, depth=2):
        if not depth or self.rng.random() < 0.3:
            return self.one(
                *SCALARS, "0.3", "p[1]", f"x[{self.index()}]", f"line[{self.index()}]", "numbers[-1]",
                f"{self.one(*ARRAYS)}[{self.one(0, 1, 'i % 3')}]", "(0.1 * i)", "(0.1 * k)", "line[:i].sum()",
                "pair[0]", f"grid[{self.index()}, 1]", "np.sum(np.sin(line[line > 0.1237]))",
                "(0.1 * len(hits))",
            )  # fmt: skip
        u, v = self.scalar(depth - 1), self.scalar(depth - 1)
        return self.one(
            f"np.sin({u} + {v})", f"np.tanh({u} * {v})", f"(0.5 * {u} - 0.3 * {v})",
            f"({u} if {self.test()} else {v})", f"max({u}, 0.17 + 0.5 * {v})",
        )  # fmt: skip

    def array(self):
        u, v = self.one(*ARRAYS), self.one(*ARRAYS)
        return self.one(
            u, u, f"{u}.copy()", f"{u}[::-1]", f"grid[{self.index()}]", "arrays[-1]", f"np.sin({u} + {v})",
            f"np.tanh({u} * {self.scalar(0)})", f"np.cos({u})", f"bump({u}, {self.scalar(0)})",
        )  # fmt: skip

    def test(self):
        return self.one(
            f"x[{self.index()}] > 0.1", f"{self.one(*SCALARS)} < 0.2137", "i % 3 == 0", "i > 4", "k < 3",
            f"x[i] < 0 and {self.one(*ARRAYS)}[0] > 0.1237", "seen is None and x[i] > 0.4", "hits",
        )  # fmt: skip

    def simple(self):
        u, v = self.rng.sample(ARRAYS, 2)
        name, scalar, array, index = self.one(*SCALARS), self.scalar(), self.array(), self.index()
        return self.one(
            *[f"{name} = {scalar}"] * 4, f"{name} += 0.1 * {scalar}", *[f"{u} = {array}"] * 3,
            f"{u}, {v} = {v}, {u}", f"{u} *= 0.9", f"{u}[:] = {array}", f"{u}[i % 3] = {scalar}",
            f"{u}[0] = {scalar}", f"line[{index}] = {scalar}", f"grid[{index}] = {array}", "k += 1",
            f"x[{index}] *= 0.5", "k = (k + i) % 7", f"numbers.append({scalar})", f"arrays.append({array})",
            f"pair[0] = {scalar}", f"pair = [pair[1], {scalar}]", f"seen = {scalar}",
            f"hits.append({scalar})",
            f"found['late'] = {scalar}", f"line[x > 0.3] *= np.cos(x[x > 0.3] * {scalar})",
        )  # fmt: skip

    def block(self, loops, depth):
        lines = []
        for _ in range(self.rng.randint(1, 3)):
            luck = self.rng.random()
            if depth and luck < 0.25:
                lines += [f"if {self.test()}:", *indented(self.block(loops, depth - 1))]
                if self.rng.random() < 0.4:
                    lines += ["else:", *indented(self.block(loops, depth - 1))]
            elif depth and loops == 1 and luck < 0.35:
                lines += self.loop(loops, depth - 1)
            elif loops and luck < 0.42:
                lines += [
                    f"if {self.test()}:",
                    f"    {self.one('break', 'continue', 'continue', 'return s, a, line')}",
                ]
            else:
                lines.append(self.simple())
        return lines

    def loop(self, loops, depth):
        name = "ij"[loops]
        heads = [[f"for {name} in range(len(x)):"], [f"for {name}, r in enumerate(x):"]]
        heads += [[f"for {name} in range(len(x) - 1, 0, -1):"]]
        heads += [[f"{name} = 0", f"while {name} < len(x) - 1:", f"    {name} += 1"]]
        heads += [["for j in range(i):"], ["for j in range(i + 1, len(x)):"]] * loops
        ending = ["else:", f"    {self.simple()}"] if self.rng.random() < 0.15 else []
        return [*self.one(*heads), *indented(self.block(loops + 1, depth)), *ending]


def indented(lines):
    return [f"    {line}" for line in lines]


def source(seed):
    writer, lines = Writer(seed), []
    for _ in range(writer.rng.randint(1, 2)):
        lines += [writer.simple(), *writer.loop(0, 2), writer.simple()]
    lines.append(f"return {', '.join(writer.rng.sample(RESULTS, writer.one(3, 6, len(RESULTS))))}")
    return HEADER + "\n".join(indented(lines)) + "\n"
