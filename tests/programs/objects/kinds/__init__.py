"""The parts that programs are made of, as templates of source text.

In a template, `#` is the number that keeps one part's names apart from another's. The slots are:

    $it     the thing itself                        $other   one of its kind, perhaps itself
    $v      what a holder holds                     $f       the function that a route calls
    $s, $a  a number, and an array of three         $use     a number that is read from the state
    $c, $k  a positive and a signed constant        $i       0, 1 or 2
    $test   a condition on data                     $body    statements
    $return a return statement                      $options one of the kind's `options`

`$s` and `$a` depend on the argument inside the function, and are constants outside it.
"""

import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple


class Kind(NamedTuple):
    name: str
    weight: int = 1
    defines: str = ""  # statements that the other templates need
    options: Sequence[str] = ()
    makes: Sequence[str] = ()  # expressions for a new one
    aliases: Sequence[str] = ()  # expressions for one that is made from `$other`
    reads: Sequence[str] = ()  # expressions
    writes: Sequence[str] = ()  # statements
    names: Sequence[str] = ()  # expressions that can be both read and assigned to
    augments: Sequence[str] = ()  # what follows the target in an augmented assignment
    changes: Sequence[str] = ()  # statements that alter structure or behaviour, mostly between calls
    binds: Sequence[str] = ()
    effects: bool = False  # whether reading it changes it
    repeats: bool = False
    result: bool = False  # whether a transformed function may return it


def _load(table):
    entries = tomllib.loads(Path(__file__).with_name(f"{table}s.toml").read_text())
    return [Kind(f"{table}:{name}", **fields) for name, fields in entries.items()]


ARGUMENTS, BLOCKS, CONTENTS, HOLDERS, ROUTES = map(_load, ["argument", "block", "content", "holder", "route"])
ALL = ARGUMENTS + BLOCKS + CONTENTS + HOLDERS + ROUTES
