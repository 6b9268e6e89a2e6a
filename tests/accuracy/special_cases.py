"""The functions of `scipy.special`, each with its definition in mpmath and the range of each argument."""

import functools

import mpmath as mp
import numpy as np
from scipy import special

from accuracy import exact
from accuracy.exact import beta_tails, exp, gamma_tails, log_beta, normal_tails, student_tails
from accuracy.ranges import (
    POSITIVE,
    REAL,
    SHAPE,
    WAVE,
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
from accuracy.sweep import Case

CASES = {}


def add(name, definition, *ranges, function=None, **options):
    CASES[f"special.{name}"] = Case(function or getattr(special, name), definition, ranges, **options)


def log_gamma(x):
    return mp.loggamma(x).real


def digamma(x, order=0):
    if x > 0:
        return mp.psi(order, x)
    return (-1) ** order * mp.psi(order, 1 - x) - mp.pi * mp.diff(
        lambda x: mp.cospi(x) / mp.sinpi(x), x, order
    )


def erfcx(x):
    return 2 * normal_tails(-mp.sqrt(2) * x)[0] * exp(x * x)


def normal_quantile(q):
    start = special.ndtri_exp(float(mp.log(q))) if q < 0.5 else -special.ndtri(float(1 - q))
    return exact.quantile(normal_tails, lambda x: -x * x / 2 - mp.log(2 * mp.pi) / 2, 0, q, start)


ABOVE_MINUS_ONE = either(POSITIVE, negated(unit))
GAMMA_ARGUMENT = either(POSITIVE, real(high=3))
GROWING = real(high=2.6)
BELOW_ONE = either(unit, negated(POSITIVE))

add("gammaln", log_gamma, GAMMA_ARGUMENT)
add("loggamma", log_gamma, POSITIVE)
add("gamma", mp.gamma, real(high=2.2))
add("rgamma", mp.rgamma, either(real(high=2), among(0, -1, -2, -7)))
add("factorial", mp.factorial, positive(high=2.2))
add("digamma", digamma, GAMMA_ARGUMENT)
for order in (1, 3):
    add(
        f"polygamma({order})",
        lambda x, n=order: digamma(x, n),
        GAMMA_ARGUMENT,
        function=lambda x, n=order: special.polygamma(n, x),
    )
add(
    "multigammaln",
    lambda a: mp.log(mp.pi) / 2 + mp.loggamma(a) + mp.loggamma(a - 0.5),
    above_one,
    function=lambda a: special.multigammaln(a, 2),
)
EITHER_SIGN = either(POSITIVE, POSITIVE, real(-1, 1.5))
add("betaln", lambda a, b: log_beta(a, b).real, EITHER_SIGN, EITHER_SIGN)
add("beta", lambda a, b: exp(log_beta(a, b)) if min(a, b) > 0 else mp.beta(a, b), EITHER_SIGN, EITHER_SIGN)
SMALL_INTEGER = among(-3, -1, 0, 1, 2, 5)
add("poch", mp.rf, EITHER_SIGN, real(high=1.5))
add(
    "poch(whole m)",
    mp.rf,
    either(REAL, SMALL_INTEGER),
    among(0, 1, 2, 3, 6),
    function=special.poch,
    is_inside=lambda x, m: x + m > 0 or x % 1,
)
add("poch(whole x)", mp.rf, SMALL_INTEGER, real(-1, 1), function=special.poch)
add("binom", mp.binomial, either(positive(high=12), real(-1, 1.5), among(0, 1, 4)), real(high=1.3))
add(
    "binom(whole k)",
    mp.binomial,
    ThroughZero(either(POSITIVE, real(high=1.5), among(0, 1, 2, 5))),
    among(0, 1, 2, 3, 6),
    function=special.binom,
)
for name, definition in {"comb": mp.binomial, "perm": mp.ff}.items():
    add(name, definition, positive(0, 12), positive(high=1.3), is_inside=lambda n, k: k < n)

add("erf", lambda x: mp.erf(x) if abs(x) < 1 else mp.sign(x) * exact.one_less(mp.erfc(abs(x))), REAL)
add("erfc", lambda x: mp.ldexp(exact.ndtr(-mp.sqrt(2) * x), 1), REAL)
add("erfcx", erfcx, either(POSITIVE, real(high=1.3)))
add("erfi", mp.erfi, real(high=1.3))
add("dawsn", lambda x: x * mp.hyp1f1(1, 1.5, -x * x), REAL)
add("ndtr", exact.ndtr, REAL)
add("log_ndtr", lambda x: exact.log_tail(*normal_tails(x)), REAL)
add("ndtri", normal_quantile, probability)
add(
    "ndtri_exp",
    lambda y: normal_quantile(exp(y)) if y < -1 else -normal_quantile(-mp.expm1(y)),
    negated(positive(high=12)),
)
add("erfcinv", lambda q: -normal_quantile(q / 2) / mp.sqrt(2), probability)
add("erfinv", mp.erfinv, signed_unit)


def owens_t(h, a):
    """The integral of its definition. Where that is nearly complete, the whole less the rest."""
    h, size = abs(h), abs(a)

    def integrand(t):
        return exp(-h * h * (1 + t * t) / 2) / (1 + t * t) / (2 * mp.pi)

    if size > 1:
        (p, q), (r, s) = normal_tails(h), normal_tails(size * h)
        return mp.sign(a) * ((p * s + q * r) / 2 - owens_t(size * h, 1 / size))
    if size * h < 4:
        return mp.sign(a) * exact.integral(integrand, [0, size / 2, size])
    rest = exact.integral(integrand, [size + k / (size * h * h) for k in (0, 2, 8, 24, 56)])
    return mp.sign(a) * (exact.ndtr(-h) / 2 - rest)


add("owens_t", owens_t, real(-8, 1.4), real(-8, 8))

add("expit", lambda x: exact.symmetric(x, 1 / (1 + exp(abs(x))))[0], REAL)
add("log_expit", lambda x: -mp.log1p(exp(-x)), real(high=2.6))
add("softplus", lambda x: mp.log1p(exp(x)), real(high=2.6))
add("logit", lambda p: mp.log(p / (1 - p)), unit)
add("exprel", lambda x: (exp(x) - 1) / x, either(negated(POSITIVE), GROWING))
add("expm1", mp.expm1, GROWING)
add("exp2", lambda x: 2**x, GROWING)
add("exp10", lambda x: 10**x, real(high=2))
add("log1p", mp.log1p, ABOVE_MINUS_ONE)
add("cbrt", lambda x: mp.sign(x) * mp.cbrt(abs(x)), REAL)
add("cosm1", lambda x: mp.cos(x) - 1, WAVE)
add("sinc", mp.sincpi, WAVE)
add("xlogy", lambda x, y: x * mp.log(y), REAL, POSITIVE)
add("xlog1py", lambda x, y: x * mp.log1p(y), REAL, ABOVE_MINUS_ONE)
add("entr", lambda x: -x * mp.log(x), POSITIVE)
NEARBY = either(POSITIVE, lambda draw, x: x * (1 + draw.sign() * draw.gap()))
add("rel_entr", lambda x, y: x * mp.log(x / y), POSITIVE, NEARBY)
add("kl_div", lambda x, y: x * mp.log(x / y) - x + y, POSITIVE, NEARBY)
add("huber", lambda d, r: r * r / 2 if abs(r) < d else d * (abs(r) - d / 2), POSITIVE, REAL)
add("pseudo_huber", lambda d, r: d * r * r / (mp.hypot(d, r) + d), POSITIVE, REAL)
POWER = real(high=1)
add("boxcox", lambda x, p: mp.expm1(p * mp.log(x)) / p, POSITIVE, POWER)
add("boxcox1p", lambda x, p: mp.expm1(p * mp.log1p(x)) / p, ABOVE_MINUS_ONE, POWER)
for name, outer in {"inv_boxcox": exp, "inv_boxcox1p": lambda x: exp(x) - 1}.items():
    add(
        name, lambda y, p, f=outer: f(mp.log1p(p * y) / p), REAL, POWER, is_inside=lambda y, p: p * y > -0.999
    )

LOGITS = [real(-2, 2)] * 3


def of_row(function):
    return lambda *xs: function(np.stack(xs, -1))


def log_sum(*xs):
    return mp.log(mp.fsum(map(mp.exp, xs)))


add("logsumexp", log_sum, *LOGITS, function=of_row(lambda x: special.logsumexp(x, -1)), is_logarithm=True)
add(
    "logsumexp(b)",
    lambda x, y, a, b: mp.log(a * exp(x) + b * exp(y)),
    *LOGITS[:2],
    *[positive(-3, 3)] * 2,
    function=lambda x, y, a, b: special.logsumexp(np.stack([x, y]), 0, np.stack([a, b])),
)
add(
    "softmax",
    lambda *xs: exp(xs[0] - log_sum(*xs)),
    *LOGITS,
    function=of_row(lambda x: special.softmax(x, -1)[:, 0]),
)
add(
    "log_softmax",
    lambda *xs: xs[0] - log_sum(*xs),
    *LOGITS,
    function=of_row(lambda x: special.log_softmax(x, -1)[:, 0]),
    is_logarithm=True,
)

GAMMA_POINT = either(POSITIVE, around(lambda a: a, np.sqrt))
BETA_POINT = either(
    unit, around(lambda a, b: a / (a + b), lambda a, b: np.sqrt(a * b / (a + b + 1)) / (a + b))
)


def gamma_quantile(side, a, q):
    start = (special.gammaincinv, special.gammainccinv)[side](float(a), float(q))
    return exact.quantile(
        lambda x: gamma_tails(a, x), lambda x: (a - 1) * mp.log(x) - x - mp.loggamma(a), side, q, start
    )


def beta_quantile(side, a, b, q):
    return exact.quantile(
        lambda x: beta_tails(a, b, x, 1 - x),
        lambda x: (a - 1) * mp.log(x) + (b - 1) * mp.log1p(-x) - log_beta(a, b),
        side,
        q,
        (special.betaincinv, special.betainccinv)[side](float(a), float(b), float(q)),
    )


def student_log_density(x, df):
    return -log_beta(df / 2, mp.mpf(0.5)) - mp.log(df) / 2 - (df + 1) / 2 * mp.log1p(x * x / df)


for side, c in enumerate(["", "c"]):
    add(f"gammainc{c}", lambda a, x, k=side: gamma_tails(a, x)[k], SHAPE, GAMMA_POINT)
    add(f"chdtr{c}", lambda a, x, k=side: gamma_tails(a / 2, x / 2)[k], SHAPE, GAMMA_POINT)
    add(
        f"pdtr{c}",
        lambda n, x, k=side: gamma_tails(n + 1, x)[1 - k],
        whole(6),
        GAMMA_POINT,
        fixed=[0],
        is_inside=lambda n, x: x > 0,
    )
    add(
        f"betainc{c}",
        lambda a, b, x, k=side: beta_tails(a, b, x, 1 - x)[k],
        *(SHAPE, SHAPE, BETA_POINT),
        is_inside=lambda a, b, x: 0 < x < 1,
    )
    add(
        f"gammainc{c}inv",
        lambda a, q, k=side: gamma_quantile(k, a, q),
        *(SHAPE, probability),
        is_inside=lambda a, q, name=f"gammainc{c}inv": getattr(special, name)(a, q) > 1e-30,
    )
    add(
        f"betainc{c}inv",
        lambda a, b, q, k=side: beta_quantile(k, a, b, q),
        *(SHAPE, SHAPE, probability),
        is_inside=lambda *xs, name=f"betainc{c}inv": 1e-30 < getattr(special, name)(*xs) < 1 - 1e-5,
    )
DEGREES = positive(-2, 15)
add("stdtr", lambda df, x: student_tails(x, df)[0], DEGREES, REAL)
add(
    "stdtrit",
    lambda df, q: exact.quantile(
        lambda x: student_tails(x, df),
        lambda x: student_log_density(x, df),
        0,
        q,
        special.stdtrit(float(df), float(q)),
    ),
    *(DEGREES, probability),
    is_inside=lambda df, q: abs(special.stdtrit(df, q)) < 1e30,
)


@exact.remembered
def scaled_k(v, x):
    """`exp(x) * K(v, x)`. mpmath's series are slow for whole orders, and for arguments near the order."""
    if x > 120 + v * v / 4:
        return mp.besselk(v, x) * exp(x)
    with mp.extraprec(int(3 * x) + 20 + (mp.mp.prec if v % 1 == 0 else 0)):
        v = v + (mp.sqrt(mp.eps) if v % 1 == 0 else 0)
        return mp.pi / 2 * (mp.besseli(-v, x) - mp.besseli(v, x)) / mp.sinpi(v) * exp(x)


BESSEL = {
    "j": (mp.besselj, positive(high=7)),
    "y": (mp.bessely, positive(high=7)),
    "i": (mp.besseli, positive(high=2.6)),
    "k": (lambda v, x: scaled_k(v, x) * exp(-x), positive(high=2.6)),
    "ie": (lambda v, x: mp.besseli(v, x, maxterms=10**6) * exp(-abs(x)), POSITIVE),
    "ke": (scaled_k, POSITIVE),
}
ORDER = either(positive(-3, 1.7), real(-1, 1))
for kind, (definition, argument) in BESSEL.items():
    letter, suffix = kind[0], kind[1:]
    for order in (0, 1):
        whole_line = either(argument, negated(argument)) if letter in "ji" else argument
        add(f"{letter}{order}{suffix}", lambda x, f=definition, n=order: f(mp.mpf(n), x), whole_line)
    name = f"{letter}v{suffix}"
    add(name, definition, ORDER, argument)
    for order in (2, 2.5):
        add(
            f"{name}({order})",
            lambda x, f=definition, v=order: f(mp.mpf(v), x),
            argument,
            function=lambda x, name=name, v=order: getattr(special, name)(v, x),
        )
    if not suffix:
        slope = {"j": (1, -1), "y": (1, -1), "i": (1, 1), "k": (-1, -1)}[letter]
        add(
            f"{name}p",
            lambda v, x, f=definition, s=slope: (s[0] * f(v - 1, x) + s[1] * f(v + 1, x)) / 2,
            *(ORDER, argument),
        )
        add(
            f"spherical_{letter}n",
            lambda n, x, f=definition: mp.sqrt(mp.pi / 2 / x) * f(n + 0.5, x),
            *(among(0, 1, 2, 7), argument),
            function=lambda n, x, name=f"spherical_{letter}n": getattr(special, name)(
                n.astype(int), x.astype(float)
            ),
            fixed=[0],
        )

add("exp1", mp.e1, positive(high=2.7))
add("expi", mp.ei, GROWING)
add("ellipk", mp.ellipk, BELOW_ONE)
add("ellipkm1", lambda p: mp.ellipk(1 - p), POSITIVE)
for name, definition in {"ellipkinc": mp.ellipf, "ellipeinc": mp.ellipe}.items():
    add(name, definition, real(-9, 3), either(unit, negated(positive(high=9))))
SPREAD = positive(-9, 9)
add("elliprc", lambda x, y: mp.elliprc(x, y), SPREAD, either(SPREAD, negated(SPREAD)))
for name, count in {"elliprd": 3, "elliprf": 3, "elliprg": 3, "elliprj": 4}.items():
    add(name, getattr(mp, name), *[SPREAD] * count)


@exact.remembered
def amplitude(u, m):
    start = mp.mpf(special.ellipj(float(u), float(m))[3])
    return mp.findroot(lambda phi: mp.ellipf(phi, m) / u - 1, (start, start * (1 + 1e-14)))


for k, part in enumerate([mp.sin, mp.cos, None, lambda phi: phi]):
    add(
        f"ellipj[{k}]",
        lambda u, m, f=part: f(amplitude(u, m)) if f else mp.sqrt(1 - m * mp.sin(amplitude(u, m)) ** 2),
        *(real(-9, 2), either(positive(high=-0.3), lambda draw, u: 1 - draw.size(-5, -0.3))),
        function=lambda u, m, k=k: special.ellipj(u, m)[k],
    )
add("spence", lambda x: mp.polylog(2, 1 - x).real, POSITIVE)
RIEMANN = ThroughZero(either(real(high=2), lambda draw: 1 + draw.sign() * draw.gap()))
add("zeta", mp.zeta, RIEMANN)
add("zetac", lambda s: mp.zeta(s) - 1, RIEMANN)
add("zeta(s, q)", mp.zeta, lambda draw: 1 + draw.size(-5, 1.3), positive(-9, 9), function=special.zeta)
add("ellipe", mp.ellipe, BELOW_ONE)
for name, parts, argument in [
    ("fresnel", [mp.fresnels, mp.fresnelc], real(high=4)),
    ("sici", [mp.si, mp.ci], positive(high=7)),
    (
        "airy",
        [mp.airyai, lambda x: mp.airyai(x, 1), mp.airybi, lambda x: mp.airybi(x, 1)],
        either(real(high=1.7), negated(positive(high=4))),
    ),
]:
    for k, part in enumerate(parts):
        add(f"{name}[{k}]", part, argument, function=lambda x, name=name, k=k: getattr(special, name)(x)[k])
add(
    "lambertw",
    lambda x: mp.lambertw(x).real,
    either(POSITIVE, lambda draw: -unit(draw) * 0.3678),
    function=lambda x: special.lambertw(x).real,
)


# Far from one, these have only the accuracy of the functions that they are made of.
NEAR_ONE = positive(-1, 1)
MIDDLE = lambda draw, *_: draw.rng.uniform(0.05, 0.95)  # noqa: E731


def f_tail(side, m, n, x):
    return beta_tails(m / 2, n / 2, m * x / (n + m * x), n / (n + m * x))[side]


def f_quantile(m, n, q):
    share = beta_quantile(0, m / 2, n / 2, q)
    return n * share / (m * (1 - share))


for _side, _suffix in enumerate(("", "c")):
    add(f"fdtr{_suffix}", functools.partial(f_tail, _side), *[NEAR_ONE] * 3)
    add(f"gdtr{_suffix}", lambda rate, a, x, side=_side: gamma_tails(a, rate * x)[side], *[NEAR_ONE] * 3)
add("fdtri", f_quantile, positive(0, 1), positive(0, 1), MIDDLE)
add("chdtri", lambda df, q: 2 * gamma_quantile(1, df / 2, q), positive(0, 1), MIDDLE)
for _name in ("sin", "cos", "tan"):
    add(f"{_name}dg", lambda x, name=_name: getattr(mp, name)(mp.radians(x)), positive(-1, 1.9))
add("wrightomega", lambda x: mp.lambertw(mp.exp(x)).real, real(high=2))
add("expn", lambda x: mp.expint(3, x), positive(-1, 2), function=lambda x: special.expn(3, x))
add("hyp0f1", lambda x: mp.hyp0f1(2.5, x), positive(high=2), function=lambda x: special.hyp0f1(2.5, x))
add(
    "hyperu",
    lambda x: mp.hyperu(1.5, 2.25, x),
    positive(-1, 0),
    function=lambda x: special.hyperu(1.5, 2.25, x),
)


def _gauss_converges(a, b, c, x):
    """Where the series about one have poles, only that about zero is summed."""
    excess = c - a - b if x > 0 else a - b
    return -300 < x < 0.997 or abs(excess - round(excess)) > 0.003


PARAMETER = either(positive(-2, 1.3), real(-1, 0.7))
add("hyp1f1", mp.hyp1f1, PARAMETER, PARAMETER, either(real(high=2.3), negated(positive(high=6))))
add(
    "hyp2f1",
    mp.hyp2f1,
    *[positive(-2, 0.8)] * 3,
    either(unit, negated(positive(high=8))),
    is_inside=_gauss_converges,
)

POLYNOMIALS = {
    "legendre": (mp.legendre,),
    "sh_legendre": (lambda n, x: mp.legendre(n, 2 * x - 1),),
    "chebyt": (mp.chebyt,),
    "chebyu": (mp.chebyu,),
    "hermite": (mp.hermite,),
    "hermitenorm": (lambda n, x: mp.hermite(n, x / mp.sqrt(2)) / mp.sqrt(2) ** n,),
    "laguerre": (lambda n, x: mp.laguerre(n, 0, x),),
    "genlaguerre": (mp.laguerre, positive(-3, 3)),
    "gegenbauer": (mp.gegenbauer, positive(-3, 3)),
    "jacobi": (mp.jacobi, positive(-3, 3), positive(-3, 3)),
}
for name, (definition, *parameters) in POLYNOMIALS.items():
    for degree in (4, 11):
        add(
            f"eval_{name}({degree})",
            functools.partial(definition, degree),
            *(*parameters, real(high=6)),
            function=functools.partial(getattr(special, f"eval_{name}"), degree),
        )
add(
    "lpmv",
    lambda m, x: (-mp.sqrt(1 - x * x)) ** m * mp.rf(0.5, m) * 2**m * mp.gegenbauer(5 - m, m + 0.5, x),
    *(among(0, 1, 2, 5), signed_unit),
    function=lambda m, x: special.lpmv(m, 5, x),
    fixed=[0],
)
add(
    "sph_harm_y",
    lambda theta, phi: mp.spherharm(4, 1, theta, phi).real,
    *(positive(high=0.49), real(high=1)),
    function=lambda theta, phi: special.sph_harm_y(4, 1, theta.astype(float), phi.astype(float)).real,
)


def faddeeva(z):
    return mp.exp(-z * z) * mp.erfc(-1j * z)


def voigt(x, sigma, width):
    return faddeeva(mp.mpc(x, width) / (mp.sqrt(2) * sigma)).real / (mp.sqrt(2 * mp.pi) * sigma)


add("voigt_profile", voigt, real(-9, 9), positive(-9, 9), positive(-9, 9))

# Complex functions, as functions of a modulus and an angle, which keeps to their own scale in any direction.
NEAR, FAR = positive(-6, 1), positive(-6, 12)
ANY_ANGLE = lambda draw, *_: draw.rng.uniform(-3.1, 3.1)  # noqa: E731


def angles(low, high):
    return lambda draw, *_: draw.rng.uniform(low, high) * np.pi


COMPLEX = {
    "wofz": (faddeeva, FAR, angles(-0.2, 1.2)),
    "erfcx": (lambda z: faddeeva(1j * z), FAR, angles(-0.7, 0.7)),
    "dawsn": (lambda z: mp.sqrt(mp.pi) / 2 * mp.exp(-z * z) * mp.erfi(z), FAR, angles(-0.2, 0.2)),
    "log_ndtr": (lambda z: mp.log(mp.erfc(-z / mp.sqrt(2)) / 2), FAR, angles(0.3, 1.7)),
    "erf": (mp.erf, NEAR, ANY_ANGLE),
    "erfc": (mp.erfc, NEAR, ANY_ANGLE),
    "erfi": (mp.erfi, NEAR, ANY_ANGLE),
    "ndtr": (lambda z: mp.erfc(-z / mp.sqrt(2)) / 2, NEAR, ANY_ANGLE),
    "exp1": (mp.e1, NEAR, ANY_ANGLE),
    "expi": (mp.ei, NEAR, ANY_ANGLE),
    "gamma": (mp.gamma, NEAR, ANY_ANGLE),
    "loggamma": (mp.loggamma, FAR, angles(-0.5, 0.5)),
    "digamma": (mp.digamma, FAR, angles(-0.5, 0.5)),
    "lambertw": (mp.lambertw, FAR, ANY_ANGLE),
}
for name, definition in {
    "jv": mp.besselj,
    "yv": mp.bessely,
    "iv": mp.besseli,
    "kv": mp.besselk,
    "hankel1": mp.hankel1,
    "hankel2": mp.hankel2,
}.items():
    COMPLEX[f"{name}(0.3)"] = (lambda z, f=definition: f(0.3, z), NEAR, ANY_ANGLE)
for name, definition in {
    "kve": lambda z: mp.besselk(0.3, z) * mp.exp(z),
    "hankel1e": lambda z: 2 / (1j * mp.pi) * mp.expjpi(-0.15) * mp.besselk(0.3, -1j * z) * mp.exp(-1j * z),
    "hankel2e": lambda z: 2j / mp.pi * mp.expjpi(0.15) * mp.besselk(0.3, 1j * z) * mp.exp(1j * z),
}.items():
    COMPLEX[f"{name}(0.3)"] = (definition, positive(-6, 8), angles(-0.49, 0.49))


def in_polar_form(name):
    name, _, order = name.partition("(")
    orders = [float(order[:-1])] if order else []
    return lambda r, angle: getattr(special, name)(*orders, r * np.exp(1j * angle)).real


for name, (definition, *ranges) in COMPLEX.items():
    add(
        f"{name}[complex]",
        lambda r, angle, f=definition: f(r * mp.expj(angle)).real,
        *ranges,
        function=in_polar_form(name),
        fixed=[1],
    )
