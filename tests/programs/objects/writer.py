"""Writes a module that sets up some state, and defines `f` and `calls`.

`f` reads and writes the state. `calls()` yields the arguments of each call, and changes the state in between.
"""

import itertools
import random
import re
import textwrap
from typing import NamedTuple

from .kinds import ARGUMENTS, BLOCKS, CONTENTS, HOLDERS, ROUTES, Kind

_MODULES = """abc argparse array bisect collections concurrent.futures contextlib contextvars copy csv
    dataclasses decimal enum fractions functools heapq inspect io itertools json math numbers operator os
    pathlib pickle pprint queue random re statistics string threading types typing unittest.mock
    warnings weakref"""
_SCIPY = "integrate interpolate linalg ndimage optimize sparse spatial special stats"
IMPORTS = {
    **{name.partition(".")[0]: f"import {name}" for name in _MODULES.split()},
    "np": "import numpy as np",
    "pd": "import pandas as pd",
    **{name: f"from scipy import {name}" for name in _SCIPY.split()},
}
_ARRAY = next(kind for kind in CONTENTS if kind.name == "content:array")
_SLOT = re.compile(r"(?:^( *))?\$(\$|[a-z]+)", re.MULTILINE)
_DEEPEST = 2
_PLAIN_CALL = """try:
    f(copy.deepcopy(point){})
except Exception as error:
    if type(error).__name__ == "TraceError":  # a refusal, for the judge to count
        raise"""


class Program(NamedTuple):
    source: str
    kinds: dict[int, set[str]]  # by the number that ends a name in the source

    def kinds_left(self):
        """Those whose names are still in the source, which may have been cut down."""
        numbers = set(map(int, re.findall(r"[A-Za-z_](\d+)\b", self.source)))
        return {
            name for number, names in self.kinds.items() if not number or number in numbers for name in names
        }


class Part(NamedTuple):
    kind: Kind
    number: int
    function: str = ""  # that a route calls


class Place(NamedTuple):
    """A variable, the holders that are nested in it, and what the innermost holds."""

    root: str
    parts: tuple[Part, ...]

    @property
    def content(self):
        return self.parts[-1]

    @property
    def is_rebound(self):
        return self.root.startswith("variable_")


class Scope(NamedTuple):
    """What the code in one position may use. Outside any function, there are no numbers or arrays."""

    places: tuple[Place, ...] = ()
    numbers: tuple[str, ...] = ()
    arrays: tuple[str, ...] = ()
    depth: int = 0
    is_pure: bool = False
    is_in_f: bool = False

    def deeper(self, **changes):
        return self._replace(depth=self.depth + 1, **changes)


def _indented(text):
    return textwrap.indent(text, "    ")


def _declare_globals(source):
    lines = source.split("\n")
    declared = {}
    for k, line in enumerate(lines):
        if found := re.match(r"( +)(variable_\d+) \S?= ", line):
            indent = len(found[1])
            for j in reversed(range(k)):
                if (outer := len(lines[j]) - len(lines[j].lstrip())) < indent:
                    indent = outer
                    if lines[j].lstrip().startswith("def "):
                        declared.setdefault((j, indent), set()).add(found[2])
                        break
    for (j, indent), names in declared.items():
        lines[j] += f"\n{' ' * indent}    global {', '.join(sorted(names))}"
    return "\n".join(lines)


class Writer:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.counter = itertools.count(1)
        self.kinds = {0: set()}
        self.module, self.local_definitions = [], []
        self.places, self.routes, self.changeable = (), [], []
        self.ending = "return t"
        # One unusual spelling can put a whole function on a slow path, where its guards go untested.
        self.is_plainly_spelled = self.chance(0.5)

    def chance(self, probability):
        return self.rng.random() < probability

    def pick(self, kinds, scope=None):
        allowed = [kind for kind in kinds if not (scope and scope.is_pure and kind.effects)]
        (kind,) = self.rng.choices(allowed, [kind.weight for kind in allowed])
        part = Part(kind, next(self.counter))
        self.kinds[part.number] = {kind.name}
        return part

    # Templates

    def constant(self, low=0.2, high=1.4):
        return f"{self.rng.uniform(low, high):.4f}"

    def fill(self, templates, part, scope, **slots):
        """One of the templates. Each slot is filled afresh wherever it stands."""
        slots = {
            "$": lambda: "$",
            "c": self.constant,
            "k": lambda: self.constant(-0.5, 0.8),
            "i": lambda: str(self.rng.randrange(3)),
            "s": lambda: self.number(scope),
            "a": lambda: self.array(scope),
            "use": lambda: self.use(scope),
            "test": lambda: f"({self.number(scope)} > {self.constant(-0.3, 0.3)})",
            "return": lambda: self.ending if scope.is_in_f else "return t",
            "f": lambda: part.function,
            "options": lambda: self.fill(part.kind.options, part, scope),
        } | slots

        def filled(match):
            text = slots[match[2]]()
            return textwrap.indent(text, match[1] or "") if match[2] == "body" else (match[1] or "") + text

        template = self.rng.choice(templates)
        return _SLOT.sub(filled, template.replace("#", str(part.number)) if part else template)

    def define(self, part, into=None, **slots):
        if part.kind.defines:
            text = self.fill([part.kind.defines.rstrip()], part, Scope(), **slots)
            (self.module if into is None else into).append(text)
        return part

    # Expressions

    def number(self, scope):
        """It stays near 1 in size, so that loops and repeated calls do not blow it up."""
        if not scope.numbers:
            return self.constant()
        if scope.depth < _DEEPEST and self.chance(0.12):
            return f"np.sin(1.0 * {self.use(scope.deeper())})"  # the sine of a bool is a float16
        number = self.rng.choice(scope.numbers)
        return self.rng.choice([number, f"({self.constant()} * {number})"])

    def array(self, scope):
        constant = f"np.array([{', '.join(self.constant(-1, 1) for _ in range(3))}])"
        if not scope.numbers:
            return constant
        if not scope.arrays or self.chance(0.2):
            return f"({self.number(scope)} * {constant})"
        array = self.rng.choice(scope.arrays)
        return self.rng.choice([array, f"np.sin({array})", f"({self.constant()} * {array})"])

    def spellings(self, usual, others):
        return [*usual, *others][:1] if self.is_plainly_spelled else [*usual, *usual, *others]

    def path(self, place, level=None):
        """One spelling of the part at that level, by default the content."""
        text = place.root
        if place.is_rebound and not self.is_plainly_spelled and self.chance(0.06):
            text = f"globals()['{text}']"
        for holder in place.parts[:-1][:level]:
            spellings = self.spellings(holder.kind.names, holder.kind.reads)
            text = self.fill(spellings, holder, Scope(), it=lambda text=text: text)
        return text

    def new(self, parts, scope):
        return self.fill(parts[0].kind.makes, parts[0], scope, v=lambda: self.new(parts[1:], scope))

    def about(self, place, templates, scope):
        """One of the templates of the place's content."""
        kin = [other for other in scope.places if other.content == place.content] or [place]
        slots = {"it": lambda: self.path(place), "other": lambda: self.path(self.rng.choice(kin))}
        return self.fill(templates, place.content, scope, **slots)

    def use(self, scope):
        if scope.numbers and scope.depth < _DEEPEST and self.chance(0.25):
            route = self.route(scope)
            return self.fill(route.kind.reads, route, scope.deeper())
        if not scope.places:
            return self.constant()
        place = self.rng.choice(scope.places)
        return self.about(place, place.content.kind.reads, scope)

    def route(self, scope):
        """A way to call a new function that uses the state, or one that is there already."""
        if self.routes and not scope.is_pure and self.chance(0.3):
            return self.rng.choice(self.routes)
        route = self.pick(ROUTES, scope)
        route = route._replace(function=f"helper{route.number}")
        is_local, is_pure = scope.is_in_f and self.chance(0.2), scope.is_pure or route.kind.repeats
        places = [x for x in self.places if not (is_pure and any(part.kind.effects for part in x.parts))]
        numbers = ("np.sin(v)", "x[1]") if is_local else ("np.sin(v)",)
        inner = Scope(tuple(places), numbers, (), scope.depth + 1, is_pure)
        body = [f"t = {self.constant()} * v"]
        if not is_pure and self.chance(0.4):
            body.append(self.statement(inner))
        body.append(f"return t + {self.use(inner)}")
        definitions = self.local_definitions if is_local else self.module
        definitions.append(f"def {route.function}(v):\n" + _indented("\n".join(body)))
        self.define(route, definitions)
        if not is_local:
            self.routes.append(route)
            self.changeable.append(route)
        return route

    # Statements

    def assignment(self, place, level, value):
        """Puts `value()` at that level of the place, or gives None if nothing can be put there."""
        if level == 0:
            return f"{place.root} = {value()}" if place.is_rebound else None
        holder = place.parts[level - 1]
        templates = self.spellings([f"{name} = $v" for name in holder.kind.names], holder.kind.writes)
        if templates:
            return self.fill(templates, holder, Scope(), it=lambda: self.path(place, level - 1), v=value)
        return None

    def replacement(self, place, scope):
        level = len(place.parts) - 1 if self.chance(0.75) else self.rng.randrange(len(place.parts))
        return self.assignment(place, level, lambda: self.new(place.parts[level:], scope))

    def aliasing(self, place, scope):
        aliases = place.content.kind.aliases
        return aliases and self.assignment(
            place, len(place.parts) - 1, lambda: self.about(place, aliases, scope)
        )

    def edit(self, place, scope):
        return place.content.kind.writes and self.about(place, place.content.kind.writes, scope)

    def augmentation(self, place, scope):
        if not place.content.kind.augments:
            return None
        if len(place.parts) == 1:
            target = place.is_rebound and place.root
        else:
            holder = place.parts[-2]
            it = self.path(place, len(place.parts) - 2)
            target = holder.kind.names and self.fill(holder.kind.names, holder, scope, it=lambda: it)
        return target and f"{target} {self.about(place, place.content.kind.augments, scope)}"

    def change(self, place, scope):
        level = self.rng.randrange(len(place.parts))
        part = place.parts[level]
        slots = {
            "it": lambda: self.path(place, level),
            "v": lambda: self.new(place.parts[level + 1 :], scope),
        }
        return part.kind.changes and self.fill(part.kind.changes, part, scope, **slots)

    def write(self, scope):
        ways = [self.replacement, self.edit, self.augmentation, self.aliasing, self.change]
        weights = [4, 5, 3, 2, 1 if scope.numbers else 6]
        for _ in range(12):
            (way,) = self.rng.choices(ways, weights)
            if text := way(self.rng.choice(scope.places), scope):
                return text
        return "pass"

    def accumulation(self, scope):
        templates = ["t = 0.7 * t + $use * $s", "t = t + $c * $use", "t = np.sin(t) + $use"]
        return self.fill(templates, None, scope)

    def block(self, scope, kinds=BLOCKS):
        block = self.define(self.pick(kinds))
        self.changeable.append(block)
        binds = tuple(self.fill([text], block, scope) for text in block.kind.binds)
        inner = scope.deeper(numbers=scope.numbers + binds * 2)
        if not block.kind.defines:
            self.kinds[0].add(block.kind.name)

        def body():
            return "\n".join(self.statement(inner) for _ in range(self.rng.choice([1, 1, 2])))

        return self.fill(block.kind.writes, block, scope.deeper(), body=body)

    def statement(self, scope):
        if scope.depth < _DEEPEST and self.chance(0.1 if scope.depth else 0.3):
            return self.block(scope)
        return self.write(scope) if self.chance(0.55) else self.accumulation(scope)

    # The module

    def named(self, prefix, parts):
        number = next(self.counter)
        self.kinds[number] = {part.kind.name for part in parts}
        return Place(f"{prefix}_{number}", parts)

    def add_place(self):
        """A new content, another of a kind that is there, or a second way to something that is there."""
        known = self.rng.choice(self.places) if self.places and self.chance(0.5) else None
        if known and self.chance(0.5):
            level = self.rng.randrange(len(known.parts))
            parts, shared = known.parts[level:], self.path(known, level)
        else:
            parts, shared = (known.content if known else self.define(self.pick(CONTENTS)),), None
        for _ in range(self.rng.choice([0, 1, 1, 1, 2]) if len(parts) < 3 else 0):
            holder = self.pick(HOLDERS)
            inside = (lambda x=shared: x) if shared else (lambda x=parts: self.new(x, Scope()))
            self.define(holder, v=inside)
            parts, shared = (
                (holder, *parts),
                shared and self.fill(holder.kind.makes, holder, Scope(), v=inside),
            )
        place = self.named("variable" if self.chance(0.7 if len(parts) == 1 else 0.2) else "state", parts)
        self.module.append(f"{place.root} = {shared or self.new(parts, Scope())}")
        self.places += (place,)

    def body_of_f(self, argument, is_branching):
        scope = Scope(self.places, ("x[0]", "x[1]", "x[2]", "np.sin(t)", "math.cos(t)"), ("x",), is_in_f=True)
        results = [place for place in self.places if place.content.kind.result]
        if results and self.chance(0.15):
            self.ending += (
                f", {self.new(self.rng.choice(results).parts[-1:], scope._replace(depth=_DEEPEST))}"
            )
        lines = []
        if self.chance(0.15):
            arrays = [place.content for place in self.places if place.content.kind is _ARRAY]
            scope = scope._replace(
                places=(*scope.places, Place("x", (arrays[0] if arrays else Part(_ARRAY, 0),)))
            )
        for _ in range(self.rng.randint(1, 3)):
            if self.chance(0.2):
                place = self.rng.choice(self.places)
                level = self.rng.randrange(len(place.parts))
                local = self.named("local", place.parts[level:])
                value = self.path(place, level) if self.chance(0.6) else self.new(local.parts, scope)
                lines.append(f"{local.root} = {value}")
                scope = scope._replace(places=(*scope.places, local))
            lines.append(self.statement(scope))
        if is_branching:  # on enough outcomes for the branches to be merged
            self.kinds[0].add("block:merged")
            for k in range(3):
                arms = [_indented(self.statement(scope.deeper())) for _ in range(self.rng.randint(1, 2))]
                lines.insert(
                    self.rng.randint(len(lines) - k, len(lines)), f"if x[{k}] > 0:\n" + "\nelse:\n".join(arms)
                )
        lines += [
            f"t = t + {self.about(x, x.content.kind.reads, scope)} * {self.number(scope)}"
            for x in self.places
        ]
        start = [f"x = {self.fill(argument.kind.reads, argument, Scope())}", f"t = {self.constant()} * x[0]"]
        return "\n".join([*start, *self.local_definitions, *lines, self.ending])

    def define_f(self, body):
        """Gives the arguments that follow the first, by which some of the state may come."""
        roots = [place.root for place in self.places if not place.is_rebound and self.chance(0.7)]
        listed, keywords = "".join(f", {x}" for x in roots), "".join(f", {x}={x}" for x in roots)
        form = self.rng.choice(["global", "argument", "argument", "default", "closure", "partial", "method"])
        if form == "method":
            body = re.sub(rf"\b({'|'.join(roots)})\b", r"model.\1", body) if roots else body
            method = f"def __call__(model, p):\n{_indented(body)}"
            self.module += [f"class Objective:\n{_indented(method)}", "objective = Objective()"]
            self.module += [f"objective.{root} = {root}" for root in roots]
            self.module.append(self.rng.choice(["f = objective", "f = objective.__call__"]))
        elif form == "closure":
            inner = f"def f(p):\n{_indented(body)}\nreturn f"
            self.module += [f"def make({listed[2:]}):\n{_indented(inner)}", f"f = make({listed[2:]})"]
        else:
            parameters = {"global": "", "default": keywords}.get(form, listed)
            self.module.append(f"def f(p{parameters}):\n{_indented(body)}")
            if form == "partial":
                self.module.append(f"f = functools.partial(f{keywords})")
        return listed if form == "argument" else ""

    def change_between_calls(self, rest):
        outside = Scope(self.places)
        changeable = [part for part in self.changeable if part.kind.changes]
        if changeable and self.chance(0.25):
            part = self.rng.choice(changeable)
            return self.fill(part.kind.changes, part, outside)
        if self.chance(0.05):
            return _PLAIN_CALL.format(rest)
        return self.use(outside) if self.chance(0.07) else self.write(outside)

    def define_calls(self, argument, rest, count, restlessness):
        arrays = [place for place in self.places if place.content.kind is _ARRAY]
        is_array = argument.kind.name == "argument:array"
        lines = []
        for k in range(count):
            while k and self.chance(restlessness):
                lines.append(self.change_between_calls(rest))
            if k and self.chance(0.12):
                lines.append("point = copy.deepcopy(point)")
            elif k and is_array and self.chance(0.12):  # as an optimiser reuses its array
                lines.append(f"point[:] = {self.array(Scope())}")
            elif is_array and arrays and self.chance(0.1):
                lines.append(f"point = {self.path(self.rng.choice(arrays))}")
            else:
                lines.append(f"point = {self.new([argument], Scope())}")
            lines.append(f"yield point{rest or ','}")
        self.module.append("def calls():\n" + _indented("\n".join(lines)))

    def program(self):
        for _ in range(self.rng.choice([1, 1, 2, 2, 3])):
            self.add_place()
        argument, is_branching = self.define(self.pick(ARGUMENTS)), self.chance(0.15)
        self.kinds[0].add(argument.kind.name)
        rest = self.define_f(self.body_of_f(argument, is_branching))
        self.define_calls(argument, rest, *((10, 0.15) if is_branching else (5, 0.5)))
        return Program(with_imports(_declare_globals("\n".join(self.module))), self.kinds)


def with_imports(source):
    used = set(re.findall(r"(?<![\w.])([a-z]+)\b(?![(\w])", source))
    return "\n".join([*(line for name, line in IMPORTS.items() if name in used), source, ""])


def write_program(seed, number):
    return Writer(f"{seed} {number}").program()
