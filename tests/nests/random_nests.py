"""Random nests of loops that update matrices in place, through slices whose ends move."""

import random

HEADER = """
import numpy as np

def program(x, y):
    a, b, v, s, n = x.copy(), y.copy(), x[0] * y[1], x[0, 0] * 1, len(x)
    p, kept = (np.arange(n) ** 2 + 3) % n, y[2].copy()
"""


class Writer:
    def __init__(self, seed):
        self.pick, self.chance = (rng := random.Random(seed)).choice, rng.random

    def element(self, names):
        i, j = self.pick(names), self.pick(names)
        of_a = [f"a[{i}, {j}]", f"a[{j}, {i}]", f"a[{i} - 1, {j}]", f"a[p[{i}], {j}]"]
        return self.pick([*of_a, f"b[{i}, {j}]", f"v[{i}]"])

    def span(self, names):
        """Slices of one length."""
        i, j = self.pick(names), self.pick(names)
        return self.pick([
            [f":{i}"], [f":{i}", f"n - {i}:"], [f"{i}:"], [f"{i} + 1:", f":n - {i} - 1"], [f"{j}:{i}"],
            [f":{i} + 1", f"{i}::-1"], [":"], [f"{i}::2"], ["1:", ":-1"],
        ])  # fmt: skip

    def vector(self, names, spans, arrays="aab"):
        m, i, span = self.pick(arrays), self.pick(names), self.pick(spans)
        return self.pick([f"{m}[{i}, {span}]", f"{m}[{span}, {i}]", f"{m}[{i}][{span}]", f"v[{span}]"])

    def read(self, names, spans):
        return self.vector(names, spans, self.pick(["aab", "xy"]))

    def scalar(self, names):
        spans, i, j = self.span(names), self.pick(names), self.pick(names)
        return self.pick([
            f"{self.read(names, spans)} @ {self.read(names, spans)} / n",
            f"x[{i}, {spans[0]}] @ y[{spans[-1]}, {j}] / n",
            f"np.sum(np.sin({self.read(names, spans)})) / n",
            f"{self.element(names)} * np.sin({self.element(names)}) / n",
            f"x[{i}, {names[-1]}] * y[{names[-1]}, {j}] / n",
            f"np.cos({self.element(names)} + s) / n",
        ])  # fmt: skip

    def statement(self, names):
        spans, other, sign = self.span(names), self.span(names), self.pick(["=", "+=", "-="])
        part, block = self.vector(names, spans), f"{self.pick('ab')}[{spans[0]}, {other[0]}]"
        outer = f"np.outer(np.sin({self.read(names, spans)}), np.sin({self.read(names, other)}))"
        return self.pick([
            f"{self.element(names)} {sign} {self.scalar(names)}",
            f"{self.element(names)} {sign} {self.scalar(names)}",
            f"{self.element(names)} /= 1 + np.sin({self.element(names)}) ** 2 / n",
            f"{part} {sign} np.sin({self.element(names)}) / n * {self.read(names, spans)}",
            f"{part} {sign} np.sin({self.read(names, spans)}) / n",
            f"{part} *= np.cos({self.scalar(names)})",
            f"{part} {sign} {self.read(names, other)} @ {self.pick('xyb')}[{other[-1]}, {spans[-1]}] / n**2",
            f"{block} {sign} {outer} / n**2",
            f"s = 0.5 * s + {self.scalar(names)}",
            f"s += {self.scalar(names)} / n",
        ])  # fmt: skip

    def entangled(self, names):
        """Lines that see an array under two names, at two times, or at places that may coincide."""
        spans, i, j = self.span(names), self.pick(names), self.pick(names)
        one, other, span = self.element(names), self.element(names), self.pick(spans)
        between = self.statement(names)
        return self.pick([
            [f"{one}, {other} = np.sin({other}), {one}"],
            [f"a[[{i}, {j} - 1]] = a[[{j} - 1, {i}]]"],
            [f"row = a[{i}]", between, f"row[{span}] += np.sin({self.read(names, spans)}) / n"],
            [f"old = {self.vector(names, spans)}.copy()", between, "s += old @ np.cos(old) / n**2"],
            [f"kept = 0.5 * kept + np.sin({self.pick('ab')}[{i}])"],
            [f"v[p[{span}]] {self.pick(['=', '+='])} np.sin({self.read(names, spans)}) / n"],
            [f"s += a[{i}, p[{span}]] @ np.sin({self.read(names, spans)}) / n**2"],
            [f"a[{span}, {i}] = a[{i}, {span}] = np.sin({self.read(names, spans)})"],
            [self.pick(["s += np.sum(np.sin(a * b)) / n**3", "a *= 1 - 0.1 / n", "a, b = b, a"])],
            [f"if np.real(y[{i}, {j}]) > 1:", f"    {self.pick(['break', 'continue'])}"],
        ])  # fmt: skip

    def loop(self, names):
        name, steps = "ijk"[len(names)], ["n", "1, n", "n - 1, -1, -1"]
        steps += [x for i in names for x in (i, f"{i}, n", f"{i} + 1, n", f"p[{i}]", f"p[{i}], {i}")]
        names, lines = [*names, name], []
        for _ in range(self.pick([1, 1, 2, 3])):
            if self.chance() < [0.5, 0.15, 0][len(names) - 1]:
                lines += self.loop(names)
            elif self.chance() < 0.1:
                lines += [f"if np.real(x[{name}, {names[0]}]) > 0:", f"    {self.statement(names)}"]
            elif self.chance() < 0.3:
                lines += self.entangled(names)
            else:
                lines.append(self.statement(names))
        return [f"for {name} in range({self.pick(steps)}):", *(f"    {line}" for line in lines)]


def source(seed):
    writer = Writer(seed)
    result = writer.pick(
        ["np.sum(np.sin(a))", "np.sum(np.sin(a * b)) + np.sum(v**2)", "np.sum(a[-1] * b[1])"]
    )
    return HEADER + "".join(f"    {line}\n" for line in [*writer.loop([]), f"return s + kept[1] + {result}"])
