"""Cuts a failing program down to the lines that matter."""

import re
import time


def _indent(line):
    return len(line) - len(line.lstrip())


def _smaller(program):
    """Programs with one output, term or statement less, or with a statement's expression cut to a part."""
    for field, least in (("outputs", 0), ("terms", 1), ("varied", 1)):
        items = getattr(program, field)
        for k in range(len(items) if len(items) > least else 0):
            yield program._replace(**{field: items[:k] + items[k + 1 :]})
    lines = program.lines
    for k in reversed(range(len(lines))):
        end = next(
            (j for j in range(k + 1, len(lines)) if _indent(lines[j]) <= _indent(lines[k])), len(lines)
        )
        if not re.fullmatch(r" *i\d+ \+= 1", lines[k]):  # a `while` would never end
            yield program._replace(lines=lines[:k] + lines[end:])
    for k, line in enumerate(lines):
        head, equals, value = line.partition(" = ")
        for name in dict.fromkeys(re.findall(r"\b[av]\d+\b", value) if equals and len(value) > 4 else []):
            yield program._replace(lines=[*lines[:k], f"{head} = {name}", *lines[k + 1 :]])


def _kind(fault):
    """What stays of a problem without its numbers and names."""
    return re.sub(r"the loss|\w*\d[\w.+-]*|nan|inf|[-(), ]", "", fault.problem.partition("\n")[0])[:30]


def _without_unused_arguments(program):
    used = set(re.findall(r"\w+", " ".join([*program.lines, *program.terms, *program.varied])))
    return program._replace(arguments=[x for x in program.arguments if x.name in used])


def reduced(program, fault, seconds, find_fault):
    deadline, place, since_progress = time.monotonic() + seconds, 0, 0
    while since_progress < len(candidates := list(_smaller(program))) and time.monotonic() < deadline:
        candidate = _without_unused_arguments(candidates[place % len(candidates)])
        try:
            found = find_fault(candidate, [fault[:2]])
        except Exception:  # it is no longer a valid program
            found = None
        if found and _kind(found) == _kind(fault):
            program, fault, since_progress = candidate, found, 0
        else:
            place, since_progress = place + 1, since_progress + 1
    return program, fault
