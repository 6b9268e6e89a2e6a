"""Cuts a failing program down to the statements and expressions that matter."""

import ast
import re
import time

from .writer import with_imports

_DEFINITIONS = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
# Without these, a program would never end, would change the process for good, or would be no shorter.
_NEEDED = re.compile(r"n\d+ \+= 1|lock\d+\.release\(\)|np\.seterr\(.*|pass|(global|import|from) .*")


def _defined(statement):
    if isinstance(statement, _DEFINITIONS):
        return statement.name
    if isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Name):
        return statement.targets[0].id
    return None


def _without_unused(tree):
    """The source, less the definitions that nothing else names."""
    parts = [
        (_defined(x), ast.unparse(x)) for x in tree.body if not isinstance(x, ast.Import | ast.ImportFrom)
    ]
    kept = [part for part in parts if part[0] in (None, "f", "calls") or ".register(" in part[1]]
    for _, text in kept:
        words = set(re.findall(r"\w+", text))
        kept += [part for part in parts if part[0] in words and part not in kept]
    return with_imports("\n".join(part[1] for part in parts if part in kept))


def _statement_cuts(owner):
    """Each cut is a node, one of its fields, and a new value for that field."""
    for field in ("body", "orelse", "finalbody"):
        block = getattr(owner, field, None)
        if not isinstance(block, list):
            continue
        if getattr(owner, "name", None) == "calls":
            yield from ((owner, field, block[:k]) for k in range(2, len(block)) if _is_yield(block[k - 1]))
        for k in reversed(range(len(block))):
            text = "" if hasattr(block[k], "body") else ast.unparse(block[k])
            if not _NEEDED.fullmatch(text) and not (isinstance(owner, ast.Module) and _defined(block[k])):
                yield owner, field, block[:k] + block[k + 1 :] or [ast.Pass()]
            if not isinstance(block[k], _DEFINITIONS) and not _restores(block[k]):
                for inner in filter(None, (getattr(block[k], name, None) for name in ("body", "orelse"))):
                    yield owner, field, block[:k] + inner + block[k + 1 :]


def _restores(statement):
    ending = getattr(statement, "items", None) or getattr(statement, "finalbody", [])
    return any(re.search("catch_warnings|seterr|release", ast.unparse(part)) for part in ending)


def _is_yield(statement):
    return isinstance(getattr(statement, "value", None), ast.Yield)


def _expression_cuts(owner):
    for field, node in ast.iter_fields(owner):
        if isinstance(node, ast.BinOp) and not isinstance(owner, ast.Compare):
            yield from ((owner, field, part) for part in (node.left, node.right))
        elif isinstance(node, ast.IfExp):
            yield from ((owner, field, part) for part in (node.body, node.orelse))
        elif isinstance(node, ast.Call) and node.args and ast.unparse(node.func) in ("np.sin", "math.cos"):
            yield owner, field, node.args[0]


def _parameter_cuts(tree):
    source = ast.unparse(tree)
    for name in sorted(set(re.findall(r"state_\d+", source))):
        shorter = re.sub(rf", {name}(={name})?(?=[,)])|(?<=make\(){name}\b(, )?", "", source)
        yield tree, "body", ast.parse(shorter.replace("yield (point)", "yield (point,)")).body


def _cuts(tree):
    """Those in `calls` and `f`, which come last, are tried first."""
    nodes = [node for statement in reversed(tree.body) for node in ast.walk(statement)]
    statements = [cut for node in [*nodes, tree] for cut in _statement_cuts(node)]
    return [*_parameter_cuts(tree), *statements] + [cut for node in nodes for cut in _expression_cuts(node)]


def reduced(source, fault, find_fault, seconds):
    """A shorter source and its fault, with the same symptom. `find_fault` takes a source."""
    deadline, tried, place, since_progress = time.process_time() + seconds, {source}, 0, 0
    tree = ast.parse(source)
    cuts = _cuts(tree)
    while since_progress < len(cuts) and time.process_time() < deadline:
        owner, field, value = cuts[place % len(cuts)]
        before = getattr(owner, field)
        setattr(owner, field, value)
        candidate = _without_unused(tree)
        setattr(owner, field, before)
        found = candidate not in tried and find_fault(candidate)
        tried.add(candidate)
        if found and found.symptom == fault.symptom and found.plain_errors <= fault.plain_errors:
            source, fault, since_progress, tree = candidate, found, 0, ast.parse(candidate)
            cuts = _cuts(tree)
        else:
            place, since_progress = place + 1, since_progress + 1
    return source, fault
