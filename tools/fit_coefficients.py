"""Derives the constants of the CPU's elementary functions: `python tools/fit_coefficients.py`.

Each polynomial is a weighted least-squares fit on Chebyshev nodes, which is close to minimax, of the
lowest degree that meets its tolerance. Coefficients are rounded one at a time, and the rest fitted again.
"""

from pathlib import Path

from mpmath import mp, mpf

TARGET = Path(__file__).parents[1] / "jitgrad/backends/cpu/maths/coefficients.py"
PRECISIONS = {"FLOAT32": 24, "FLOAT64": 53}
NODES = 80
mp.prec = 400


def rounded(x, bits):
    with mp.workprec(bits):
        return +x


def parts(x, *widths):
    """Numbers of these many bits whose sum is nearly `x`."""
    found = []
    for bits in widths:
        found.append(rounded(x - sum(found), bits))
    return found


def positive_parts(x, first_bits, bits):
    """Two parts that are both positive, so that their products with an infinity do not cancel."""
    first = mp.fadd(x, 0, prec=first_bits, rounding="d")
    return [first, rounded(x - first, bits)]


def fit(name, function, weight, low, high, bits, tolerance):
    """`weight` turns an error of the polynomial into one of the result; `tolerance` counts in 2**-bits."""
    xs = [(low + high) / 2 + (high - low) / 2 * mp.cospi(mpf(2 * i + 1) / (2 * NODES)) for i in range(NODES)]
    ys, weights = [function(x) for x in xs], [abs(weight(x)) for x in xs]
    moments = [mp.fsum(w * w * x**n for x, w in zip(xs, weights, strict=True)) for n in range(NODES)]
    targets = [
        mp.fsum(w * w * y * x**n for x, y, w in zip(xs, ys, weights, strict=True)) for n in range(NODES)
    ]

    def completed(known, count):
        free = range(len(known), count)
        left = [[moments[i + j] for j in free] for i in free]
        right = [targets[i] - mp.fsum(c * moments[i + j] for j, c in enumerate(known)) for i in free]
        return [*known, *mp.lu_solve(left, right)]

    def error(terms):
        errors = (w * abs(mp.polyval(terms[::-1], x) - y) for x, y, w in zip(xs, ys, weights, strict=True))
        return max(errors) * 2**bits

    count = next(n for n in range(1, NODES // 2) if error(completed([], n)) < tolerance)
    terms = []
    for position in range(count):
        terms.append(rounded(completed(terms, count)[position], bits))
    print(f"{bits} bits, {name}: {count} terms, error {float(error(terms)):.3f}")
    return terms


def odd_series(function, skipped):
    """`P` such that `function(x) = x * (skipped(z) + z**len(skipped) * P(z))`, where `z = x**2`."""
    return lambda z: (function(mp.sqrt(z)) / mp.sqrt(z) - mp.polyval(skipped[::-1], z)) / z ** len(skipped)


def constants(bits):
    single = bits == 24
    steps, turns_bits = (32, 10) if single else (16, 20)
    erfc_limit, erfc_centre = (mpf(10.25), 2) if single else (mpf(27.5), 4)
    powers = [mpf(2) ** (mpf(j) / steps) for j in range(steps)]
    half_step, eighth_turn = mp.ln2 * 0.501, mp.pi * 0.2501

    def exp_tail(r):
        return (mp.expm1(r) - r) / r**2

    def twice_atanh(s):
        return 2 * mp.atanh(s)

    def cos_tail(z):
        return (mp.cos(mp.sqrt(z)) - 1 + z / 2) / z**2

    def erfc_tail(t):
        a = erfc_centre * (1 + t) / (1 - t)
        return (1 + 2 * a) * mp.exp(a * a) * mp.erfc(a) - 1

    erfc_end = (erfc_limit - erfc_centre) / (erfc_limit + erfc_centre)
    polynomials = {
        "exp": (exp_tail, lambda r: r, -half_step, half_step, 0.3),
        "exp_between_steps": (exp_tail, lambda r: r, -half_step / steps, half_step / steps, 0.3),
        "log": (odd_series(twice_atanh, [2]), lambda z: z / 2, 0, mpf(1) / 25, 0.2),
        "log_precise": (odd_series(twice_atanh, [2, mpf(2) / 3]), lambda z: z * z / 2, 0, mpf(1) / 25, 1e-4),
        "sin": (odd_series(mp.sin, [1]), lambda z: z, 0, eighth_turn**2, 0.15),
        "cos": (cos_tail, lambda z: z * z, 0, eighth_turn**2, 0.15),
        "arcsin": (odd_series(mp.asin, [1]), lambda z: z, 0, mpf(1) / 4, 0.2),
        "arctan": (odd_series(mp.atan, [1]), lambda z: z, 0, mpf(1), 0.3),
        "erf": (lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1, lambda z: 1, 0, mpf(1), 0.3),
        "erfc": (erfc_tail, lambda t: 1, mpf(-1), erfc_end, 0.3),
    }
    exponent_bits = 8 if single else 11
    return {
        "ln2": parts(mp.ln2, bits, bits),
        "ln2_short": positive_parts(mp.ln2, bits - exponent_bits - 5, bits),
        "log10_2_short": positive_parts(mp.log10(2), bits - exponent_bits, bits),
        "log2_e": parts(1 / mp.ln2, bits, bits),
        "log10_e": parts(1 / mp.ln10, bits, bits),
        "two_thirds": parts(mpf(2) / 3, bits, bits),
        "half_pi": parts(mp.pi / 2, bits, bits),
        "quarter_turn": parts(mp.pi / 2, bits, bits - turns_bits, bits),
        "largest_angle": 1.5 * 2**turns_bits,
        "erfc_limit": erfc_limit,
        "erfc_centre": erfc_centre,
        "steps": [rounded(x, bits - 2) for x in powers],
        "step_errors": [rounded(mp.log(x / rounded(x, bits - 2)), bits) for x in powers],
        **{name: fit(name, *problem[:4], bits, problem[4]) for name, problem in polynomials.items()},
    }


def main():
    lines = [
        '"""Written by tools/fit_coefficients.py. `Format` says what the numbers mean."""',
        "",
        "import numpy as np",
        "",
        "from jitgrad.backends.cpu.maths.formats import Format",
        "",
        "# fmt: off",
    ]
    for name, bits in PRECISIONS.items():
        lines += [f"{name} = Format(", f"    dtype=np.dtype(np.{name.lower()}),"]
        for field, value in constants(bits).items():
            if not isinstance(value, list):
                lines.append(f"    {field}={float(value)!r},")
                continue
            rows = [", ".join(repr(float(x)) for x in value[i : i + 4]) for i in range(0, len(value), 4)]
            if len(value) < 4:
                lines.append(f"    {field}=({rows[0]},)," if len(value) == 1 else f"    {field}=({rows[0]}),")
            else:
                lines += [f"    {field}=(", *(f"        {row}," for row in rows), "    ),"]
        lines.append(")")
    TARGET.write_text("\n".join([*lines, "# fmt: on", ""]))


if __name__ == "__main__":
    main()
