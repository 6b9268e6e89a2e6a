"""Derivatives in mpmath, by differences at whatever precision they need, and the functions that it lacks."""

import functools
import itertools

import mpmath as mp
from mpmath.calculus.quadrature import GaussLegendre

_STEP_BITS = 80
_PRECISIONS = (320, 640, 1400, 3000)
NEGLIGIBLE = 1e-200


def orders(count):
    """The value, each slope and each second derivative, as tuples of positions."""
    return [(), *((i,) for i in range(count)), *itertools.combinations_with_replacement(range(count), 2)]


def derivatives(function, point, varied):
    """The `orders` of a function in its `varied` arguments, each to 18 digits unless it is negligible."""
    steps = [mp.ldexp(1, (mp.frexp(point[k])[1] if point[k] else 0) - _STEP_BITS) for k in varied]
    wanted = orders(len(varied))
    for precision in _PRECISIONS:
        with mp.workprec(precision + 64):
            finer = function(*map(mp.mpf, point))
        with mp.workprec(precision):
            differences = _differences(function, point, varied, steps)
            noise = 16 * abs(differences[0] - finer)
            scales = [mp.fprod(steps[i] for i in order) for order in wanted]
            is_last = precision >= _PRECISIONS[-2]
            if all(
                abs(x) > noise * 2**60 or (is_last and noise < NEGLIGIBLE * scale / 2**60)
                for x, scale in zip(differences, scales, strict=True)
            ):
                return [x / scale for x, scale in zip(differences, scales, strict=True)]
    raise ArithmeticError(f"no precision is enough at {point}")


def _differences(function, point, varied, steps):
    @functools.cache
    def at(sign, *moved):
        place = list(map(mp.mpf, point))
        for i in moved:
            place[varied[i]] += sign * steps[i]
        return function(*place)

    def bend(*moved):
        return (at(1, *moved) - at(0)) + (at(-1, *moved) - at(0))

    def difference(order):
        if len(order) < 2:
            return (at(1, *order) - at(-1, *order)) / 2 if order else at(0)
        i, j = order
        return bend(i) if i == j else (bend(i, j) - bend(i) - bend(j)) / 2

    return [difference(order) for order in orders(len(varied))]


def remembered(function):
    cached = functools.lru_cache(4096)(lambda precision, *args: function(*args))
    return lambda *args: cached(mp.mp.prec, *args)


def one_less(small):
    """`1 - small` with all the digits of `small`."""
    return mp.fsub(1, small, exact=True) if abs(small) > mp.ldexp(1, -1200) else mp.mpf(1)


def exp(x):
    """The exponential, cut off where mpmath would run out of memory for its exponent."""
    return mp.exp(max(min(x, 1e150), -1e150))


def lower(p):
    """Both tails, from the lower one."""
    return p, one_less(p)


def upper(p):
    return one_less(p), p


def symmetric(x, far_tail):
    return lower(far_tail) if x < 0 else upper(far_tail)


def from_hazard(h):
    return upper(exp(-h)) if h > 1 else lower(-mp.expm1(-h))


def log_tail(tail, other):
    return mp.log(tail) if tail < 0.5 else mp.log1p(-other)


def normal_tails(x):
    size = abs(x) / mp.sqrt(2)
    return symmetric(x, (mp.erfc(size) if size < 1e6 else gamma_tails(mp.mpf(0.5), x * x / 2)[1]) / 2)


def ndtr(x):
    return normal_tails(x)[0]


def _continued_fraction(first, term):
    """`first + a(1) / (b(1) + a(2) / ...)` by Lentz's method, where `term(n)` is `a(n), b(n)`."""
    total, above, below = first, first, 0
    for n in itertools.count(1):
        a, b = term(n)
        above, below = b + a / above, 1 / (b + a * below)
        total *= above * below
        if abs(above * below - 1) < 64 * mp.eps:
            return total


@remembered
def gamma_tails(a, x):
    if not x:
        return lower(x)

    def front():
        return exp(a * mp.log(x) - x - mp.loggamma(a))

    if x < a + 12 * mp.sqrt(a) + 120:
        with mp.extraprec(300 if x > a else 0):
            return lower(front() / a * mp.hyp1f1(1, a + 1, x, maxterms=10**6, force_series=True))
    return upper(front() / _continued_fraction(x + 1 - a, lambda n: (n * (a - n), x + 2 * n + 1 - a)))


def log_beta(a, b):
    return mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(a + b)


@remembered
def beta_tails(a, b, x, y):
    """`y` is `1 - x`."""
    if x > y:
        return beta_tails(b, a, y, x)[::-1]

    def front():
        return exp(a * mp.log(x) + b * mp.log1p(-x) - log_beta(a, b))

    if (a + b) * x < a + 12 * mp.sqrt(a) + 120:
        with mp.extraprec(300 if (a + b) * x > a else 0):
            return lower(front() / a * mp.hyp2f1(a + b, 1, a + 1, x, maxterms=10**6))

    def term(n):
        m = n // 2
        top = -(b + m) * (a + b + m) if n % 2 else m * (a - m)
        return top * y / ((b + n - 1) * (b + n)), 1

    return upper(front() / b / _continued_fraction(mp.mpf(1), term))


def student_tails(x, df):
    return symmetric(x, beta_tails(df / 2, mp.mpf(0.5), df / (df + x * x), x * x / (df + x * x))[0] / 2)


_GAUSS = GaussLegendre(mp.mp)


def integral(function, ends):
    """Gauss's rule of 24 points between each two ends. It is smooth in whatever the ends are smooth in."""
    rule = _GAUSS.get_nodes(-1, 1, 4, 200)
    return mp.fsum(
        (b - a) / 2 * weight * function((a + b) / 2 + (b - a) / 2 * node)
        for a, b in itertools.pairwise(ends)
        for node, weight in rule
    )


def quantile(tails, log_density, side, q, start):
    """Where the lower (0) or the upper (1) tail is `q`, by Newton's method on the smaller one's logarithm."""
    side, q, x = (side, q, mp.mpf(start)) if q < 0.5 else (1 - side, 1 - q, mp.mpf(start))
    for _ in range(30):
        tail = tails(x)[side]
        step = (1 - 2 * side) * mp.log(tail / q) * tail / exp(log_density(x))
        x -= step
        if abs(step) <= abs(x) * mp.eps**0.6:
            return x
    raise ArithmeticError(f"no quantile near {start}")
