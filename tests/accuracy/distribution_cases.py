"""The distributions of `scipy.stats`, each with its density and tails in mpmath, from their definitions."""

import itertools

import mpmath as mp
import numpy as np
from mpmath import log, log1p, loggamma, pi, sqrt
from scipy import stats

import jitgrad
from accuracy import exact
from accuracy.exact import (
    beta_tails,
    exp,
    from_hazard,
    gamma_tails,
    log_beta,
    log_tail,
    lower,
    ndtr,
    normal_tails,
    student_tails,
    symmetric,
    upper,
)
from accuracy.ranges import (
    POSITIVE,
    REAL,
    SHAPE,
    ThroughZero,
    above_one,
    among,
    around,
    either,
    negated,
    positive,
    probability,
    real,
    signed_unit,
    unit,
    whole,
)
from accuracy.special_cases import DEGREES, normal_quantile, owens_t, scaled_k, student_log_density
from accuracy.sweep import Case

CASES = {}
EXPONENT, MODERATE, SHIFT = positive(-2, 2), positive(-3, 3), real(-3, 2)


def _first(function):
    """The point is drawn last, since it depends on the shapes, but is SciPy's first argument."""
    return lambda *args: function(args[-1], *args[:-1])


def _shifted_and_scaled(case, d, method):
    """After the arguments of the standard `case` come a scale, a location, and the point that these make."""
    count = len(case.ranges)

    def definition(*args):
        scale, loc, x = args[count:]
        return case.exact(*args[: count - 1], (x - loc) / scale) - (log(scale) if method == "logpdf" else 0)

    def like_point(values):
        return ThroughZero(values) if isinstance(case.ranges[-1], ThroughZero) else values

    return case._replace(
        function=lambda *args: getattr(d, method)(args[-1], *args[: count - 1], args[-2], args[-3]),
        exact=definition,
        ranges=(
            *case.ranges,
            positive(-1, 1),
            lambda draw, *before: before[-2] * before[-1] * draw.rng.uniform(-1, 1),
            like_point(lambda draw, *before: before[-3] * before[-2] + before[-1]),
        ),
        fixed=range(count),
        is_inside=lambda *args: case.is_inside(*args[:count]),
    )


def family(name, log_density, tails, points, *shapes, quantiles=False, fixed=(), is_inside=None):
    """`log_density` and `tails` take the point and then the shapes."""
    d, count = getattr(stats, name), len(shapes)
    is_discrete = isinstance(d, stats.rv_discrete)

    def likely(draw, *values):
        return (d.ppf if draw.sign() < 0 else d.isf)(draw.size(high=-0.3), *values)

    def is_ordinary(x, *values):
        low, high = d.support(*values)
        if is_discrete:
            return low <= x < high
        margins = abs(x - low) > 1e-5 * abs(x) < abs(high - x)
        return (
            low < x < high and margins and 1e-30 < abs(x) < 1e30 and (not is_inside or is_inside(x, *values))
        )

    if quantiles:
        mixed = either(points, likely)
        points = ThroughZero(mixed) if isinstance(points, ThroughZero) else mixed
    log_tails = {
        "cdf": lambda p, q: p,
        "sf": lambda p, q: q,
        "logcdf": log_tail,
        "logsf": lambda p, q: log_tail(q, p),
    }
    density = "pmf" if is_discrete else "pdf"
    methods = {density: lambda *xs: exp(log_density(*xs)), f"log{density}": log_density}
    if tails:
        methods |= {method: lambda *xs, f=f: f(*tails(*xs)) for method, f in log_tails.items()}
    for method, definition in methods.items():
        CASES[f"{name}.{method}"] = Case(
            _first(getattr(d, method)),
            _first(definition),
            (*shapes, points),
            (*fixed, count) if is_discrete else fixed,
            _first(is_ordinary),
            is_logarithm=method == f"log{density}",
        )
    for method in () if is_discrete else ("logpdf", "logsf")[: 1 + bool(tails)]:
        CASES[f"{name}.{method}(loc, scale)"] = _shifted_and_scaled(CASES[f"{name}.{method}"], d, method)
    for side, method in enumerate(("ppf", "isf") if quantiles is True else ()):
        function = getattr(d, method)

        def quantile(q, *values, side=side, function=function):
            start = function(float(q), *map(float, values))
            return exact.quantile(
                lambda x: tails(x, *values), lambda x: log_density(x, *values), side, q, start
            )

        CASES[f"{name}.{method}"] = Case(
            _first(function),
            _first(quantile),
            (*shapes, probability),
            is_inside=_first(lambda q, *values, f=function: q > 0 and is_ordinary(f(q, *values), *values)),
        )


FOR_POINTS = "SciPy's quantiles place the points, but are not traced"


def log_bell(x):
    return -x * x / 2 - log(2 * pi) / 2


def softplus(x):
    return x + log1p(exp(-x)) if x > 0 else log1p(exp(x))


def log_gamma_density(x, a):
    return (a - 1) * log(x) - x - loggamma(a)


def log_beta_density(x, a, b):
    return (a - 1) * log(x) + (b - 1) * log1p(-x) - log_beta(a, b)


def logistic_tails(x):
    return symmetric(x, 1 / (1 + exp(abs(x))))


def laplace_tails(x):
    return symmetric(x, exp(-abs(x)) / 2)


def cauchy_tails(x):
    return symmetric(x, mp.atan2(1, abs(x)) / pi)


def smaller(p, q):
    return lower(p) if p < q else upper(q)


def normal_mass(a, b):
    return normal_mass(-b, -a) if a + b > 0 else ndtr(b) - ndtr(a)


family("norm", log_bell, normal_tails, REAL, quantiles=True)
family("t", student_log_density, student_tails, REAL, DEGREES, quantiles=True)
family("cauchy", lambda x: -log(pi) - log1p(x * x), cauchy_tails, REAL, quantiles=True)
family("laplace", lambda x: -abs(x) - log(2), laplace_tails, REAL, quantiles=True)
family("logistic", lambda x: -softplus(x) - softplus(-x), logistic_tails, REAL, quantiles=True)
family("uniform", lambda x: 0 * x, lower, unit, quantiles=True)
family(
    "hypsecant", lambda x: -log(pi * mp.cosh(x)), lambda x: symmetric(x, 2 / pi * mp.atan(exp(-abs(x)))), REAL
)
family(
    "gennorm",
    lambda x, b: log(b / 2) - loggamma(1 / b) - abs(x) ** b,
    lambda x, b: symmetric(x, mp.ldexp(gamma_tails(1 / b, abs(x) ** b)[1], -1)),
    *(REAL, positive(-1.3, 1.3)),
    is_inside=lambda x, b: abs(b * np.log10(abs(x))) < 100,
)
family(
    "triang",
    lambda x, c: log(2 * x / c if x < c else 2 * (1 - x) / (1 - c)),
    lambda x, c: lower(x * x / c) if x < c else upper((1 - x) ** 2 / (1 - c)),
    *(unit, unit),
)
family("arcsine", lambda x: -log(pi * sqrt(x * (1 - x))), lambda x: lower(2 / pi * mp.asin(sqrt(x))), unit)
family(
    "semicircular",
    lambda x: log(2 / pi) + log1p(-x * x) / 2,
    lambda x: lower(0.5 + (x * sqrt(1 - x * x) + mp.asin(x)) / pi),
    signed_unit,
)
family(
    "skewcauchy",
    lambda x, a: -log(pi) - log1p((x / (1 + a * mp.sign(x))) ** 2),
    lambda x, a: symmetric(x, (1 + a * mp.sign(x)) / pi * mp.atan2(1 + a * mp.sign(x), abs(x))),
    *(REAL, signed_unit),
)
family(
    "laplace_asymmetric",
    lambda x, k: -log(k + 1 / k) + (x / k if x < 0 else -x * k),
    lambda x, k: lower(exp(x / k) / (1 + 1 / k**2)) if x < 0 else upper(exp(-x * k) / (1 + k * k)),
    *(REAL, MODERATE),
)
family(
    "lognorm",
    lambda x, s: log_bell(log(x) / s) - log(x * s),
    lambda x, s: normal_tails(log(x) / s),
    *(POSITIVE, MODERATE),
    quantiles=True,
)
family(
    "loglaplace",
    lambda x, c: log(c / (2 * x)) - c * abs(log(x)),
    lambda x, c: laplace_tails(c * log(x)),
    *(POSITIVE, EXPONENT),
)
family(
    "johnsonsu",
    lambda x, a, b: log(b / mp.hypot(1, x)) + log_bell(a + b * mp.asinh(x)),
    lambda x, a, b: normal_tails(a + b * mp.asinh(x)),
    *(REAL, SHIFT, EXPONENT),
)
family(
    "johnsonsb",
    lambda x, a, b: log(b / (x * (1 - x))) + log_bell(a + b * log(x / (1 - x))),
    lambda x, a, b: normal_tails(a + b * log(x / (1 - x))),
    *(unit, SHIFT, EXPONENT),
)
family(
    "fatiguelife",
    lambda x, c: log((x + 1) / (2 * c * x**1.5)) + log_bell((x - 1) / (c * sqrt(x))),
    lambda x, c: normal_tails((x - 1) / (c * sqrt(x))),
    *(POSITIVE, MODERATE),
)
HALF, NOT_FAR_LEFT = mp.mpf(0.5), ThroughZero(either(POSITIVE, real(high=2)))
family("gamma", log_gamma_density, lambda x, a: gamma_tails(a, x), POSITIVE, SHAPE, quantiles=True)
for name, standard, points, shapes, quantiles in [
    # Each is a gamma distribution: its shape, the function of the point that has it, and that one's slope.
    ("chi2", lambda x, df: (df / 2, x / 2, HALF), POSITIVE, [SHAPE], True),
    ("invgamma", lambda x, a: (a, 1 / x, -1 / x**2), POSITIVE, [SHAPE], True),
    ("halfnorm", lambda x: (HALF, x * x / 2, x), POSITIVE, [], True),
    ("rayleigh", lambda x: (2 * HALF, x * x / 2, x), POSITIVE, [], True),
    ("maxwell", lambda x: (3 * HALF, x * x / 2, x), POSITIVE, [], False),
    ("chi", lambda x, df: (df / 2, x * x / 2, x), POSITIVE, [SHAPE], FOR_POINTS),
    ("nakagami", lambda x, nu: (nu, nu * x * x, 2 * nu * x), POSITIVE, [positive(-3, 4)], FOR_POINTS),
    ("levy", lambda x: (HALF, 1 / (2 * x), -1 / (2 * x * x)), POSITIVE, [], False),
    (
        "moyal",
        lambda x: (HALF, exp(-x) / 2, -exp(-x) / 2),
        NOT_FAR_LEFT,
        [],
        False,
    ),
]:

    def log_density(*args, standard=standard):
        a, y, slope = standard(*args)
        return log_gamma_density(y, a) + log(abs(slope))

    def tails(*args, standard=standard):
        a, y, slope = standard(*args)
        return gamma_tails(a, y)[:: 1 if slope > 0 else -1]

    family(name, log_density, tails, points, *shapes, quantiles=quantiles)
family(
    "beta", log_beta_density, lambda x, a, b: beta_tails(a, b, x, 1 - x), unit, SHAPE, SHAPE, quantiles=True
)


def log_fisher_density(x, m, n):
    return m / 2 * log(m * x / n) - (m + n) / 2 * log1p(m * x / n) - log(x) - log_beta(m / 2, n / 2)


def fisher_tails(x, m, n):
    return beta_tails(m / 2, n / 2, m * x / (m * x + n), n / (m * x + n))


family("f", log_fisher_density, fisher_tails, POSITIVE, *[positive(-2, 3)] * 2, quantiles=FOR_POINTS)
CASES["f.logpdf"] = CASES["f.logpdf"]._replace(ranges=(SHAPE, DEGREES, POSITIVE))
family(
    "halfcauchy",
    lambda x: log(2 / pi) - log1p(x * x),
    lambda x: lower(2 / pi * mp.atan(x)),
    POSITIVE,
    quantiles=True,
)
family(
    "halflogistic",
    lambda x: log(2) - softplus(x) - softplus(-x),
    lambda x: upper(2 / (1 + exp(x))),
    ThroughZero(POSITIVE),
)
FOLDED = ThroughZero(either(POSITIVE, around(lambda c: c, lambda c: 1))), ThroughZero(positive(-9, 6))
family(
    "foldcauchy",
    lambda x, c: log((1 / (1 + (x - c) ** 2) + 1 / (1 + (x + c) ** 2)) / pi),
    lambda x, c: lower((mp.atan(x - c) + mp.atan(x + c)) / pi),
    *FOLDED,
)
family(
    "foldnorm",
    lambda x, c: log_bell(x - c) + log1p(exp(-2 * c * x)),
    lambda x, c: lower(normal_mass(-x - c, x - c)) if x < c else upper(ndtr(c - x) + ndtr(-c - x)),
    *FOLDED,
)


def inverse_gaussian_tails(x, mu):
    mirrored, z = exp(2 / mu) * ndtr(-(x / mu + 1) / sqrt(x)), (x / mu - 1) / sqrt(x)
    return lower(ndtr(z) + mirrored) if z < 0 else upper(ndtr(-z) - mirrored)


def log_inverse_gaussian(x, mu):
    return log_bell((x / mu - 1) / sqrt(x)) - 1.5 * log(x)


family(
    "invgauss",
    log_inverse_gaussian,
    inverse_gaussian_tails,
    either(POSITIVE, around(lambda mu: mu, lambda mu: mu**1.5)),
    MODERATE,
)
family("wald", lambda x: log_inverse_gaussian(x, 1), lambda x: inverse_gaussian_tails(x, mp.mpf(1)), POSITIVE)


def delayed(x, k):
    return exp(1 / (2 * k * k) - x / k) * ndtr(x - 1 / k)


family(
    "exponnorm",
    lambda x, k: log(delayed(x, k) / k),
    lambda x, k: lower(ndtr(x) - delayed(x, k)) if x < 0 else upper(ndtr(-x) + delayed(x, k)),
    *(REAL, positive(-6, 6)),
)


def skew_normal_tails(x, a):
    if x > 0:
        return skew_normal_tails(-x, -a)[::-1]
    if a * x > -3:
        return lower(ndtr(x) - 2 * owens_t(x, a))
    ends = [a + k / (a * x * x) for k in (0, 0.1, 0.4, 2, 8, 24, 56)]
    return lower(exact.integral(lambda t: exp(-x * x * (1 + t * t) / 2) / (1 + t * t) / pi, ends))


family(
    "skewnorm",
    lambda x, a: log(2) + log_bell(x) + log_tail(*normal_tails(a * x)),
    skew_normal_tails,
    real(-6, 6),
    real(-6, 4),
)
family(
    "truncnorm",
    lambda x, a, b: log_bell(x) - log(normal_mass(a, b)),
    lambda x, a, b: smaller(normal_mass(a, x) / normal_mass(a, b), normal_mass(x, b) / normal_mass(a, b)),
    lambda draw, a, b: a + (b - a) * unit(draw),
    real(-3, 4),
    lambda draw, a: a + draw.size(-3, 4),
    quantiles=True,
)


def truncated_quantile(a, b, below, above):
    """It is a normal quantile. SciPy's own is too rough a start for Newton's method."""
    left, right = (above * ndtr(sign * a) + below * ndtr(sign * b) for sign in (1, -1))
    return normal_quantile(left) if left < right else -normal_quantile(right)


for name, definition in {
    "truncnorm.ppf": lambda a, b, q: truncated_quantile(a, b, q, 1 - q),
    "truncnorm.isf": lambda a, b, q: truncated_quantile(a, b, 1 - q, q),
}.items():
    CASES[name] = CASES[name]._replace(exact=definition)
family(
    "truncexpon",
    lambda x, b: -x - log_tail(*from_hazard(b)),
    lambda x, b: smaller(mp.expm1(-x) / mp.expm1(-b), (exp(-b) - exp(-x)) / mp.expm1(-b)),
    *(lambda draw, b: b * unit(draw), positive(-6, 6)),
)
family(
    "loguniform",
    lambda x, a, b: -log(x * log(b / a)),
    lambda x, a, b: lower(log(x / a) / log(b / a)),
    lambda draw, a, b: a * (b / a) ** draw.rng.uniform(),
    positive(-15, 15),
    lambda draw, a: a * (1 + draw.size(-3, 15)),
)
del CASES["loguniform.logpdf(loc, scale)"]  # its slope in the scale is exactly zero
ANGLE = real(high=0.49)
family(
    "vonmises",
    lambda x, k: k * mp.cos(x) - log(2 * pi * mp.besseli(0, k)),
    *(None, ANGLE, POSITIVE),
)
family(
    "wrapcauchy",
    lambda x, c: log((1 - c * c) / (2 * pi * (1 + c * c - 2 * c * mp.cos(x)))),
    *(None, positive(high=0.79), unit),
)
family(
    "rice",
    lambda x, b: log(x) - (x * x + b * b) / 2 + log(mp.besseli(0, x * b)),
    *(None, either(POSITIVE, around(lambda b: b, lambda b: 1)), positive(-9, 6)),
)
family(
    "norminvgauss",
    lambda x, a, b: (
        log(a * scaled_k(mp.mpf(1), a * mp.hypot(1, x)) / (pi * mp.hypot(1, x)))
        + (sqrt(a * a - b * b) + b * x - a * mp.hypot(1, x))
    ),
    *(None, REAL, positive(-3, 4), lambda draw, a: 0.999 * a * signed_unit(draw)),
)


def by_hazard(name, hazard, log_rate, points, *shapes, quantiles=True):
    family(
        name,
        lambda *xs: log_rate(*xs) - hazard(*xs),
        lambda *xs: from_hazard(hazard(*xs)),
        points,
        *shapes,
        quantiles=quantiles,
        is_inside=lambda *xs: hazard(*map(mp.mpf, xs)) < 1e100,
    )


by_hazard("expon", lambda x: x, lambda x: 0, POSITIVE)
by_hazard("weibull_min", lambda x, c: x**c, lambda x, c: log(c) + (c - 1) * log(x), POSITIVE, EXPONENT)
by_hazard(
    "gompertz", lambda x, c: c * mp.expm1(x), lambda x, c: log(c) + x, positive(high=2.3), positive(-9, 6)
)
by_hazard("pareto", lambda x, b: b * log(x), lambda x, b: log(b / x), above_one, MODERATE)
by_hazard("lomax", lambda x, c: c * log1p(x), lambda x, c: log(c / (1 + x)), POSITIVE, SHAPE)
by_hazard("fisk", lambda x, c: log1p(x**c), lambda x, c: log(c / x) - log1p(x**-c), POSITIVE, EXPONENT)
by_hazard(
    "burr12",
    lambda x, c, d: d * log1p(x**c),
    lambda x, c, d: log(c * d / x) - log1p(x**-c),
    *(POSITIVE, EXPONENT, MODERATE),
    quantiles=FOR_POINTS,
)
by_hazard("genpareto", lambda x, c: log1p(c * x) / c, lambda x, c: -log1p(c * x), POSITIVE, real(high=1))
by_hazard("gumbel_l", exp, lambda x: x, REAL)


def by_log_cdf(name, log_cdf, log_rate, points, *shapes, quantiles=FOR_POINTS):
    family(
        name,
        lambda *xs: log_rate(*xs) + log_cdf(*xs),
        lambda *xs: from_hazard(-log_cdf(*xs))[::-1],
        points,
        *shapes,
        quantiles=quantiles,
        is_inside=lambda *xs: log_cdf(*map(mp.mpf, xs)) > -1e100,
    )


by_log_cdf("gumbel_r", lambda x: -exp(-x), lambda x: -x, REAL, quantiles=True)
by_log_cdf(
    "genextreme",
    lambda x, c: -exp(log1p(-c * x) / c),
    lambda x, c: (1 / c - 1) * log1p(-c * x),
    *(real(high=20), real(high=1)),
    quantiles=True,
)
by_log_cdf(
    "weibull_max",
    lambda x, c: -((-x) ** c),
    lambda x, c: log(c) + (c - 1) * log(-x),
    negated(POSITIVE),
    EXPONENT,
)
by_log_cdf("genlogistic", lambda x, c: -c * softplus(-x), lambda x, c: log(c) - softplus(x), REAL, MODERATE)
family(
    "exponweib",
    lambda x, a, c: log(a * c) + (a - 1) * log_tail(*from_hazard(x**c)) - x**c + (c - 1) * log(x),
    lambda x, a, c: from_hazard(-a * log_tail(*from_hazard(x**c)))[::-1],
    *(POSITIVE, EXPONENT, positive(-1.3, 1.3)),
    quantiles=FOR_POINTS,
    is_inside=lambda x, a, c: c * np.log10(x) < 100,
)


def poisson_mixture(nc, tail, change, growth, offset=0):
    """The mean of tails that start at `tail`, each `change` from the last, as that grows by `growth(j)`."""
    total, weight = 0, exp(-nc / 2) / mp.gamma(1 + offset)
    for j in itertools.count():
        total += weight * tail
        if j > nc and weight * (abs(tail) + abs(change)) < abs(total) * mp.eps:
            return total
        weight, tail, change = weight * nc / (2 * (j + 1 + offset)), tail + change, change * growth(j)


def mixed_tails(nc, is_low, tails, term, growth):
    """`term` is what the upper tail gains from the first shape to the next."""
    if is_low:
        return lower(poisson_mixture(nc, tails[0], -term, growth))
    return upper(poisson_mixture(nc, tails[1], term, growth))


def gamma_steps(a, x):
    return gamma_tails(a, x), exp(log_gamma_density(x, a + 1)), lambda j: x / (a + j + 1)


def beta_steps(a, b, odds):
    x, y = odds / (1 + odds), 1 / (1 + odds)
    term = exp(a * log(x) + b * log(y) - log_beta(a, b)) / a
    return beta_tails(a, b, x, y), term, lambda j: x * (a + b + j) / (a + j + 1)


NONCENTRALITY, FREEDOM = positive(-9, 2), positive(-1, 2.5)
family(
    "ncx2",
    lambda x, df, nc: log_gamma_density(x / 2, df / 2) - log(2) - nc / 2 + log(mp.hyp0f1(df / 2, nc * x / 4)),
    lambda x, df, nc: mixed_tails(nc, x < df + nc, *gamma_steps(df / 2, x / 2)),
    *(positive(high=3.5), FREEDOM, NONCENTRALITY),
)
family(
    "ncf",
    lambda x, m, n, nc: (
        log_fisher_density(x, m, n)
        + log(mp.hyp1f1((m + n) / 2, m / 2, nc / 2 * m * x / (m * x + n)))
        - nc / 2
    ),
    lambda x, m, n, nc: mixed_tails(nc, x < 1 + nc / m, *beta_steps(m / 2, n / 2, m * x / n)),
    *(POSITIVE, FREEDOM, FREEDOM, NONCENTRALITY),
)


def log_noncentral_student(x, df, nc):
    z, half = nc * x * sqrt(2 / (df + x * x)), (df + 1) / 2
    odd = z * mp.rf(half, HALF) * mp.hyp1f1(half + HALF, 1.5, z * z / 4)
    return student_log_density(x, df) - nc * nc / 2 + log(mp.hyp1f1(half, HALF, z * z / 4) + odd)


def noncentral_student_tails(x, df, nc):
    if x < 0:
        return noncentral_student_tails(-x, df, -nc)[::-1]

    def mixture(offset):
        tails, term, growth = beta_steps(HALF + offset, df / 2, x * x / df)
        return poisson_mixture(nc * nc, tails[1], term, growth, offset)

    even, odd = mixture(0), mixture(HALF)
    return upper((even + nc / sqrt(2) * odd) / 2)


family("nct", log_noncentral_student, noncentral_student_tails, real(-6, 9), positive(-0.3, 2.5), real(-3, 1))

COUNT = whole(9)


def log_choose(n, k):
    return loggamma(n + 1) - loggamma(k + 1) - loggamma(n - k + 1)


family(
    "poisson",
    lambda k, m: log_gamma_density(m, k + 1),
    lambda k, m: gamma_tails(k + 1, m)[::-1],
    *(COUNT, positive(high=6)),
    quantiles=FOR_POINTS,
)
family("bernoulli", lambda k, p: log(p) if k else log1p(-p), lambda k, p: upper(p), among(0), unit)
family(
    "binom",
    lambda k, n, p: log_choose(n, k) + k * log(p) + (n - k) * log1p(-p),
    lambda k, n, p: beta_tails(k + 1, n - k, p, 1 - p)[::-1],
    *(whole(6), whole(6), unit),
    quantiles=FOR_POINTS,
    fixed=[0],
)
family(
    "nbinom",
    lambda k, n, p: log_choose(n + k - 1, k) + n * log(p) + k * log1p(-p),
    lambda k, n, p: beta_tails(n, k + 1, p, 1 - p),
    *(whole(6), positive(-3, 12), unit),
)
family(
    "geom", lambda k, p: log(p) + (k - 1) * log1p(-p), lambda k, p: from_hazard(-k * log1p(-p)), COUNT, unit
)
family(
    "planck",
    lambda k, r: log_tail(*from_hazard(r)) - r * k,
    lambda k, r: from_hazard(r * (k + 1)),
    COUNT,
    POSITIVE,
)
family("logser", lambda k, p: k * log(p) - log(-k * log1p(-p)), None, COUNT, unit)
family("yulesimon", lambda k, a: log(a) + log_beta(k, a + 1), None, COUNT, SHAPE)
family(
    "betabinom",
    lambda k, n, a, b: log_choose(n, k) + log_beta(k + a, n - k + b) - log_beta(a, b),
    *(None, whole(6), whole(6), SHAPE, SHAPE),
    fixed=[0],
)
family(
    "betanbinom",
    lambda k, n, a, b: log_choose(n + k - 1, k) + log_beta(a + n, b + k) - log_beta(a, b),
    *(None, whole(6), lambda draw: 1 + whole(4)(draw), SHAPE, SHAPE),
    fixed=[0],
)
CASES["nbinom.logpmf(mean)"] = Case(
    lambda k, n, mean: stats.nbinom.logpmf(k, n, n / (n + mean)),
    lambda k, n, mean: log_choose(n + k - 1, k) - n * log1p(mean / n) - k * log1p(n / mean),
    (whole(3), positive(-3, 7), positive(-2, 3)),
    fixed=[0],
    is_logarithm=True,
)


def truncated_moments(a, b):
    at_a, at_b = (exp(log_bell(x)) / normal_mass(a, b) for x in (a, b))
    return at_a - at_b, 1 + a * at_a - b * at_b - (at_a - at_b) ** 2


MOMENTS = {
    "t": (lambda df: (0 * df, df / (df - 2)), lambda draw: 2 + draw.size(-3, 15)),
    "weibull_min": (
        lambda c: (mp.gamma(1 + 1 / c), mp.gamma(1 + 2 / c) - mp.gamma(1 + 1 / c) ** 2),
        positive(-1, 6),
    ),
    "lognorm": (lambda s: (exp(s * s / 2), exp(s * s) * mp.expm1(s * s)), positive(high=1)),
    "invgamma": (lambda a: (1 / (a - 1), 1 / ((a - 1) ** 2 * (a - 2))), lambda draw: 2 + draw.size(-3, 15)),
    "gamma": (lambda a: (a, a), POSITIVE),
    "chi2": (lambda df: (df, 2 * df), POSITIVE),
    "beta": (lambda a, b: (a / (a + b), a * b / ((a + b) ** 2 * (a + b + 1))), SHAPE, SHAPE),
    "truncnorm": (truncated_moments, real(-3, 3), lambda draw, a: a + draw.size(-3, 4)),
    "poisson": (lambda m: (m, m), POSITIVE),
    "bernoulli": (lambda p: (p, p * (1 - p)), unit),
    "nbinom": (lambda n, p: (n * (1 - p) / p, n * (1 - p) / p**2), POSITIVE, unit),
    "geom": (lambda p: (1 / p, (1 - p) / p**2), unit),
}
for name, (moments, *shapes) in MOMENTS.items():
    for k, method in enumerate(("mean", "var")):
        CASES[f"{name}.{method}"] = Case(
            getattr(getattr(stats, name), method), lambda *xs, f=moments, k=k: f(*xs)[k], shapes
        )


def _of_vectors(name, function, definition, *ranges, **options):
    """These take one set of parameters at a time."""
    CASES[name] = Case(jitgrad.vmap(function), definition, ranges, **options)


def _matrix(rho):
    return np.array([[1, rho], [rho, 1]])


def _distance(x, y, rho):
    return (x * x - 2 * rho * x * y + y * y) / (1 - rho * rho)


def both_below(x, y, rho):
    """The integral over one coordinate of the density, times the conditional probability of the other."""
    spread = sqrt(1 - rho * rho)

    def integrand(t):
        return exp(log_bell(t)) * ndtr((y - rho * t) / spread)

    step = 1 / mp.ceil(1 + abs(x) + max(rho * x - y, 0) / spread**2)
    near = (x - k * step for k in (200, 60, 20, 5) if k * step < 9)
    return exact.integral(integrand, [x - 14, x - 9, *near, x])


CORRELATION = ThroughZero(lambda draw, *_: draw.rng.uniform(-0.95, 0.95))
_of_vectors(
    "multivariate_normal.logpdf",
    lambda x, y, rho: stats.multivariate_normal.logpdf([x, y], cov=_matrix(rho)),
    lambda x, y, rho: -(_distance(x, y, rho) + log1p(-rho * rho)) / 2 - log(2 * pi),
    *(real(-3, 6), real(-3, 6), CORRELATION),
)
_of_vectors(
    "multivariate_normal.logcdf",
    lambda x, y, rho: stats.multivariate_normal.logcdf([x, y], cov=_matrix(rho)),
    lambda x, y, rho: log(both_below(min(x, y), max(x, y), rho)),
    *(either(real(-1, 0.5), negated(positive(0, 2))), real(-1, 0.5), CORRELATION),
    is_logarithm=True,
)
_of_vectors(
    "multivariate_t.logpdf",
    lambda x, df: stats.multivariate_t.logpdf([x, 0.5, 0], shape=np.eye(3), df=df),
    lambda x, df: log(mp.rf(df / 2, 1.5)) - 1.5 * log(df * pi) - (df + 3) / 2 * log1p((x * x + 0.25) / df),
    *(REAL, DEGREES),
)
_of_vectors(
    "dirichlet.logpdf",
    lambda x, a, b: stats.dirichlet.logpdf([x, 1 - x.astype(float)], [a, b]),
    *(log_beta_density, either(positive(-3, -0.3), among(0.9, 0.999)), SHAPE, SHAPE),
    is_logarithm=True,
)
for name, function, logarithm in [("pmf", exp, False), ("logpmf", lambda x: x, True)]:
    _of_vectors(
        f"multinomial.{name}",
        lambda j, k, p, name=name: getattr(stats.multinomial, name)([j, k], j + k, [p, 1 - p.astype(float)]),
        lambda j, k, p, f=function: f(log_choose(j + k, k) + j * log(p) + k * log1p(-p)),
        *(whole(4), whole(4), unit),
        fixed=[0, 1],
        is_logarithm=logarithm,
    )
_of_vectors(
    "dirichlet_multinomial.logpmf",
    lambda j, k, a, b: stats.dirichlet_multinomial.logpmf([j, k], [a, b], j + k),
    lambda j, k, a, b: log_choose(j + k, k) + log_beta(a + j, b + k) - log_beta(a, b),
    *(whole(4), whole(4), SHAPE, SHAPE),
    fixed=[0, 1],
    is_logarithm=True,
)
