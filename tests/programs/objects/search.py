"""Searches generated programs over objects for results, slopes, errors and state that are not plain Python's.

Prints the source of each failure, cut down, then the failures by kind,
and the causes of refusals and slow paths.
"""

import argparse
import collections
import faulthandler
import gc
import itertools
import os
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path

sys.path.extend(map(str, Path(__file__).resolve().parents[1:3]))

from objects.judge import MODES, Fault, InvalidProgram, Verdict, judge
from objects.kinds import ALL
from objects.reduction import reduced
from objects.writer import Program, write_program

PATIENCE = 20  # seconds of CPU time, or ten times as many on the clock, until a program counts as hung


class Hung(BaseException):
    pass


def give_up(*_):
    raise Hung


def judge_in_time(*arguments):
    signal.setitimer(signal.ITIMER_PROF, PATIENCE)
    signal.alarm(10 * PATIENCE)
    try:
        return judge(*arguments)
    except (KeyboardInterrupt, Exception):
        raise
    except BaseException as error:  # a hang, or a signal that should not have left the trace
        symptom = f"raises {type(error).__name__}"
        return Verdict(Fault("some mode", -1, symptom, traceback.format_exc(limit=-8)))
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.alarm(0)


def cut_down(program, fault, folder, is_compiled, seconds):
    def find_fault(source):
        try:
            return judge_in_time(source, folder, [fault.mode], is_compiled).fault
        except Exception:  # it is no longer a valid program
            return None

    source, fault = reduced(program.source, fault, find_fault, seconds if fault.mode in MODES else 0)
    # Parts that define no name cannot be told from what is left, so they are blamed only for want of others.
    named = Program(source, {number: kinds for number, kinds in program.kinds.items() if number})
    return named if source != program.source and named.kinds_left() else Program(source, program.kinds), fault


class Tally:
    def __init__(self):
        self.totals, self.uses = collections.Counter(), collections.Counter()
        self.failures = collections.defaultdict(dict)  # by symptom, then by the program's number: its kinds
        self.refusals, self.slow_paths = collections.defaultdict(list), collections.defaultdict(list)

    def add(self, number, program, verdict):
        self.uses.update(program.kinds_left())
        self.totals.update(programs=1, calls=verdict.calls, slopes=verdict.slopes, errors=verdict.errors)
        self.totals.update(refused=bool(verdict.refusals), slow=bool(verdict.slow_paths))
        self.totals.update(f"refused by {mode}" for mode in verdict.refusals)
        for causes, found in (self.refusals, verdict.refusals), (self.slow_paths, verdict.slow_paths):
            for cause in set(found.values()):
                causes[cause].append(number)

    def add_failure(self, number, program, fault):
        self.totals["silent" if fault.is_silent else "loud"] += 1
        self.failures[fault.symptom][number] = program.kinds_left()

    def suspects(self, failures):
        """Groups the failures by the kind of part that fails most often for its number of uses."""
        while failures:
            counts = collections.Counter(kind for kinds in failures.values() for kind in sorted(kinds))
            suspect = max(counts, key=lambda kind: counts[kind] / (self.uses[kind] + 5), default="any")
            numbers = [number for number, kinds in failures.items() if suspect in kinds or not counts]
            yield suspect, numbers
            failures = {number: kinds for number, kinds in failures.items() if number not in numbers}

    def report(self, causes_shown):
        for symptom, failures in sorted(self.failures.items(), key=lambda item: -len(item[1])):
            print(f"{len(failures):5} {symptom}")
            for suspect, numbers in self.suspects(failures):
                print(f"{len(numbers):9} with {suspect}: {_listed(numbers)}")
        for title, causes in ("Refusals", self.refusals), ("Slow paths", self.slow_paths):
            print(f"{title}, of {len(causes)} causes:")
            for cause, numbers in sorted(causes.items(), key=lambda item: -len(item[1]))[:causes_shown]:
                print(f"{len(numbers):5} {cause} ({_listed(numbers[:3])})")

    def summary(self):
        totals = self.totals

        def share(key):
            return f"{totals[key] / max(totals['programs'], 1):.1%}"

        return (
            f"{totals['programs']} programs, {totals['silent']} silent and {totals['loud']} loud failures; "
            f"{share('refused')} were refused ({share('refused by jit')} by jit, {share('refused by grad')} "
            f"by value_and_grad), and {share('slow')} took a slow path; compared {totals['calls']} calls, "
            f"{totals['slopes']} slopes and {totals['errors']} errors; {totals['invalid']} more were invalid"
        )


def _listed(numbers):
    return " ".join(map(str, numbers[:12]))


def chosen_programs(options):
    if options.file:
        return [(0, Program(options.file.read_text(), {}))]
    numbered = ((number, write_program(options.seed, number)) for number in options.only or itertools.count())
    wanted = (item for item in numbered if item[1].kinds_left() >= set(options.having))
    return itertools.islice(wanted, len(options.only) if options.only else options.count)


def search(options, folder):
    tally, deadline = Tally(), time.monotonic() + options.seconds
    for number, program in chosen_programs(options):
        if time.monotonic() > deadline:
            break
        gc.collect()
        gc.freeze()  # or each full collection would walk through all of pandas and SciPy
        title = f"# --seed {options.seed} --only {number}"
        is_compiled = bool(options.compiled) and (number + 1) % options.compiled == 0
        if options.show:
            print(f"{title}\n{program.source}", flush=True)
        try:
            verdict = judge_in_time(program.source, folder, options.modes, is_compiled)
        except InvalidProgram as error:
            tally.totals["invalid"] += 1
            print(f"{title} is invalid: {error.__cause__!r}", flush=True)
            continue
        tally.add(number, program, verdict)
        if verdict.fault:
            program, fault = cut_down(program, verdict.fault, folder, is_compiled, options.reduce)
            tally.add_failure(number, program, fault)
            text = f"{title}: " + str(fault).strip().replace("\n", "\n# ") + "\n"
            if options.save:
                options.save.mkdir(parents=True, exist_ok=True)
                (options.save / f"{options.seed}_{number}.py").write_text(text + program.source)
            print(text.partition("\n")[0] if options.save else text + program.source, flush=True)
    return tally


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--seed", type=int, default=0)
    add("--count", type=int, default=100, help="the number of programs")
    add("--only", type=int, nargs="+", help="run just the programs with these numbers")
    kinds = ["block:merged", *(kind.name for kind in ALL)]
    add("--having", nargs="+", default=[], choices=kinds, metavar="KIND", help="a part, such as holder:slots")
    add("--modes", nargs="+", default=MODES, choices=MODES, help="the transformations to try")
    add("--file", type=Path, help="run the program in this file")
    add("--compiled", type=int, default=50, help="one program in so many is compiled, or with 0 none")
    add("--seconds", type=float, default=float("inf"), help="start no program after this")
    add("--reduce", type=float, default=3, help="seconds to spend cutting a failure down")
    add("--save", type=Path, help="a folder for the failing programs, which are then not printed")
    add("--show", action="store_true", help="print each program before it runs")
    add("--causes", type=int, default=15, help="how many causes of refusals and slow paths to print")
    options = parser.parse_args()
    faulthandler.enable()
    gc.set_threshold(50_000)  # few programs make as many objects, and each is followed by a collection
    signal.signal(signal.SIGALRM, give_up)
    signal.signal(signal.SIGPROF, give_up)
    with tempfile.TemporaryDirectory() as folder:
        os.environ.setdefault("JITGRAD_CACHE_DIR", str(Path(folder, "cache")))
        tally = search(options, folder)
    tally.report(options.causes)
    print(f"seed {options.seed}: {tally.summary()}; {time.process_time():.0f} s of CPU time")
    return bool(tally.failures)


if __name__ == "__main__":
    sys.exit(main())
