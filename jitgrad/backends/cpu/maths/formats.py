"""What the elementary functions need to know about a floating-point format."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from jitgrad.ir.node import DType

Numbers = tuple[float, ...]


@dataclass(frozen=True)
class Format:
    dtype: DType

    # Constants in parts, largest first. A short first part has an exact product with any exponent.
    ln2: Numbers
    ln2_short: Numbers
    log10_2_short: Numbers
    log2_e: Numbers
    log10_e: Numbers
    two_thirds: Numbers
    half_pi: Numbers
    quarter_turn: Numbers  # pi / 2, whose second part has an exact product with any count of turns...
    largest_angle: float  # ...in an angle up to this

    erfc_limit: float  # from here on, erfc is zero
    erfc_centre: float

    steps: Numbers  # 2**(j / len(steps)), two bits short so that `1 - step / 4` is exact
    step_errors: Numbers  # log(exact / rounded)

    # Polynomials P, lowest power first, with z = x**2.
    exp: Numbers  # exp(x) = 1 + x + z P(x), for |x| <= log(2) / 2
    exp_between_steps: Numbers  # the same, for |x| <= log(2) / (2 len(steps))
    log: Numbers  # 2 atanh(x) = 2 x + x z P(z), for |x| <= 1/5
    log_precise: Numbers  # 2 atanh(x) = 2 x + 2/3 x z + x z**2 P(z), likewise
    sin: Numbers  # sin(x) = x + x z P(z), for |x| <= pi / 4
    cos: Numbers  # cos(x) = 1 - z / 2 + z**2 P(z), likewise
    arcsin: Numbers  # arcsin(x) = x + x z P(z), for |x| <= 1/2
    arctan: Numbers  # arctan(x) = x + x z P(z), for |x| <= 1
    erf: Numbers  # erf(x) = x + x P(z), for |x| <= 1
    erfc: Numbers  # erfc(x) = exp(-z) (1 + P((x - centre) / (x + centre))) / (1 + 2 x), for x >= 0

    @property
    def unsigned(self) -> DType:
        return np.dtype(f"u{self.dtype.itemsize}")

    @property
    def mantissa_bits(self) -> int:
        return int(np.finfo(self.dtype).nmant)

    @property
    def bias(self) -> int:
        return int(np.finfo(self.dtype).maxexp) - 1

    @property
    def sign_bit(self) -> int:
        return 1 << (8 * self.dtype.itemsize - 1)

    @property
    def rounder(self) -> float:
        """Adding this rounds a small number to an integer, which is left in the low bits of the sum."""
        return 1.5 * 2.0**self.mantissa_bits
