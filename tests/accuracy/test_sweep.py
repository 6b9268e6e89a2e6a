"""The sweep against mpmath: a seeded slice, the whole as a slow test, and that it leaves nothing out."""

import random

import mpmath as mp
import numpy as np
import pytest
from interpreting import interpret_programs
from scipy import special, stats

from accuracy import distribution_cases, special_cases
from accuracy.ranges import POSITIVE
from accuracy.sweep import PRECISIONS, Case, failures, sweep
from jitgrad.tracer.registry import TRACED, load_plug_ins

CASES = special_cases.CASES | distribution_cases.CASES

# One for each asymptotic form, and then some at random.
SPECIAL = "betaln poch rgamma log_ndtr dawsn voigt_profile i0e kve gammaincc logsumexp wofz[complex]"
DISTRIBUTIONS = "t.logpdf t.logcdf gamma.logsf beta.logcdf nbinom.logpmf(mean) invgauss.logsf rayleigh.pdf"
SLICE = [*(f"special.{name}" for name in SPECIAL.split()), *DISTRIBUTIONS.split()]
SLOW = "nc multi skewnorm truncnorm norminvgauss special.ellip special.hyp special.eval special.owens"
QUICK_IN_MPMATH = [name for name in CASES if not name.startswith(tuple(SLOW.split()))]
SLICE += random.Random(1).sample(QUICK_IN_MPMATH, 20)


@pytest.fixture(autouse=True)
def _formulas(monkeypatch):
    interpret_programs(monkeypatch, expands=True)


@pytest.mark.parametrize("name", dict.fromkeys(SLICE))
def test_slice(name):
    for dtype in PRECISIONS if name.startswith("special") else [np.float64]:
        assert not failures(sweep(name, CASES[name], dtype, count=8, seed=1), dtype)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", PRECISIONS)
@pytest.mark.parametrize("name", CASES)
def test_everything(name, dtype):
    assert not failures(sweep(name, CASES[name], dtype, count=40, seed=0), dtype)


def test_a_formula_that_cancels_is_caught():
    naive = Case(lambda x: np.sqrt(x + 1) - np.sqrt(x), lambda x: mp.sqrt(x + 1) - mp.sqrt(x), [POSITIVE])
    assert len(failures(sweep("naive", naive, np.float64, count=20, seed=0), np.float64)) == 3


def test_every_traced_function_and_family_has_a_case():
    load_plug_ins()
    swept = {name.partition("(")[0].partition("[")[0] for name in CASES}
    functions = {getattr(special, name[8:]) for name in swept if name.startswith("special.")}
    # These have no slope, or are another function at whole orders or times a factor.
    others = "gammasgn kn yn jve yve h1vp h2vp"
    functions |= {getattr(special, name) for name in others.split()}
    assert not [name for name in special.__all__ if getattr(special, name) in TRACED.keys() - functions]
    families = {
        name: d for name, d in vars(stats).items() if isinstance(d, stats.rv_continuous | stats.rv_discrete)
    }
    methods = "pdf logpdf pmf logpmf cdf sf logcdf logsf ppf isf"
    traced = {
        f"{name}.{method}"
        for name, d in families.items()
        for method in methods.split()
        if getattr(d, method, None) in TRACED
    }
    assert not traced - swept
