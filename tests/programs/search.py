"""Searches generated programs for wrong values, gradients and errors, and for accesses out of bounds.

Prints the source of each failure, cut down, and then one summary line.
"""

import argparse
import collections
import faulthandler
import gc
import hashlib
import multiprocessing
import os
import sys
import tempfile
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))

import differences
import judge
from judge import Fault
from recipes import draw_recipes, with_ties, write_program, write_with_lengths
from reduction import reduced

PATIENCE = 300  # seconds, after which a program counts as hung


def report(program, fault):
    arguments = "".join(f"# {x}\n" for x in program.arguments)
    return f"{fault.mode} on {fault.engine}, {fault.problem}\n{arguments}{program.source}"


def serve(pipe, options):
    """Judges the programs that it is sent. It is a process of its own, since a fault may be a crash."""
    faulthandler.enable()
    gc.freeze()
    oracle = differences if options.ties else judge
    while True:
        program, tally = pipe.recv(), collections.Counter()
        faulthandler.dump_traceback_later(PATIENCE + options.reduce, exit=True)
        try:
            runs = oracle.usual_runs(program, options.device, options.extras)
            runs = judge.sparse_runs(program, options.device) if options.sparse else runs
            fault = oracle.find_fault(program, runs, tally)
            text = fault and report(*reduced(program, fault, options.reduce, oracle.find_fault))
        except Exception:
            text = report(program, Fault("the oracle", "consulting", traceback.format_exc()))
        faulthandler.cancel_dump_traceback_later()
        pipe.send((tally, text))


def supervise(programs, options):
    """Feeds one process from the iterator that all supervisors share, and replaces it if it dies."""
    context, total, process = multiprocessing.get_context("spawn"), collections.Counter(), None
    while time.monotonic() < options.deadline and (item := next(programs, None)):
        number, recipe = item
        program = (write_with_lengths if options.lengths else write_program)(
            with_ties(recipe) if options.ties else recipe, options.seed * 1_000_000 + number, options.lines
        )
        program = program._replace(hasty=options.hasty and program.seed // 16 % 4 > 0)
        if process is None:
            pipe, other_end = context.Pipe()
            process = context.Process(target=serve, args=(other_end, options), daemon=True)
            process.start()
            other_end.close()
        try:
            pipe.send(program)
            tally, text = pipe.recv()
        except (EOFError, ConnectionError):
            process.join()
            crash = Fault(options.device, "some run", f"the process ended with status {process.exitcode}")
            tally, text, process = collections.Counter(), report(program, crash), None
        total += tally + collections.Counter(["programs", *(("with", key) for key in +tally)])
        if options.record:
            counts = " ".join(f"{key}={count}" for key, count in sorted(tally.items()))
            digest = hashlib.sha256(program.source.encode()).hexdigest()[:16]
            with options.record.open("a") as file:
                print(program.seed, digest, counts, file=file)
        if text:
            total["failures"] += 1
            kind = " --ties" * options.ties + " --lengths" * options.lengths
            print(f"--seed {options.seed} --count {options.count}{kind} --only {number}: {text}", flush=True)
    if process is not None:
        process.terminate()
    return total


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=100, help="the number of programs")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--jobs", type=int, default=1, help="the number of processes")
    parser.add_argument("--extras", type=int, default=1, help="one program in so many gets the other modes")
    parser.add_argument("--sparse", action="store_true", help="compare sparse derivatives with dense ones")
    parser.add_argument("--ties", action="store_true", help="inputs of -1, 0 and 1, judged by differences")
    parser.add_argument("--lengths", action="store_true", help="an axis changes its length in each call")
    parser.add_argument("--lines", type=int, help="how long the programs get. By default most are short")
    parser.add_argument("--hasty", action="store_true", help="LLVM hurries over three programs in four")
    parser.add_argument("--record", type=Path, help="a file for each program's hash and what was compared")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="start no program after this")
    parser.add_argument("--reduce", type=float, default=10, help="seconds to spend cutting a failure down")
    parser.add_argument("--only", type=int, nargs="+", help="run just the programs with these numbers")
    options, start = parser.parse_args(), time.monotonic()
    options.deadline = start + options.seconds
    numbered = list(enumerate(draw_recipes(options.seed, options.count)))
    programs = iter([numbered[k] for k in options.only] if options.only else numbered)
    with tempfile.TemporaryDirectory() as cache, ThreadPoolExecutor(options.jobs) as pool:
        os.environ.setdefault("JITGRAD_CACHE_DIR", cache)
        totals = pool.map(lambda _: supervise(programs, options), range(options.jobs))
        total = sum(totals, collections.Counter())
    if options.ties:
        compared = (
            f"of {total['slopes'] + total['nan']} derivatives that exist, {total['nan']} were NaN; "
            f"{total['rough']} points had none"
        )
    else:
        compared = (
            f"compared {total['calls']} results, {total['slopes']} slopes and {total['errors']} errors; "
            f"{total['undecided']} calls hung on rounding"
        )
    if options.lengths:
        compared += f"; {total['reused']} of {total['new lengths']} calls at a new length needed no trace"
    print(
        f"seed {options.seed}, {options.device}: {total['programs']} programs, {total['failures']} failures; "
        f"{total['with', 'compiled']} were compared as compiled code, {total['with', 'slopes']} with slopes; "
        f"{compared}; {time.monotonic() - start:.0f} s"
    )
    return bool(total["failures"])


if __name__ == "__main__":
    sys.exit(main())
