"""Write the coefficients and tables of the vector exp and log: ``python tools/make_coefficients.py``."""

from collections.abc import Callable, Iterable
from pathlib import Path

import mpmath as mp

HEADER = Path(__file__).parents[1] / "src/gibbs/_native/kernels/vecmath/coefficients.h"
SIGNIFICANT_BITS = {64: 53, 32: 24}
# These leave n * LN2_HIGH exact without a fused multiply-add.
LN2_HIGH_BITS = {64: 32, 32: 12}
# The tables divide a factor of 2 into so many steps.
STEPS = 16


def exp_remainder(r: mp.mpf) -> mp.mpf:
    """P in exp(r) = 1 + r + r^2 P(r)."""
    return mp.hyp1f1(1, 3, r) / 2


def log_remainder(z: mp.mpf) -> mp.mpf:
    """P in log((1 + s) / (1 - s)) = 2s + s z P(z), with z = s^2."""
    return 2 * mp.hyp2f1(1, 1.5, 2.5, z) / 3


def log_step_remainder(z: mp.mpf) -> mp.mpf:
    """P in log((2 + s) / (2 - s)) = s + s z P(z), with z = s^2."""
    return log_remainder(z / 4) / 8


def exp2_slope(r: mp.mpf) -> mp.mpf:
    """P in 2^r = 1 + r P(r)."""
    return mp.log(2) * mp.hyp1f1(1, 2, r * mp.log(2))


def rounded(x: mp.mpf, bits: int) -> mp.mpf:
    with mp.workprec(SIGNIFICANT_BITS[bits]):
        return +x


def array(name: str, comment: str, values: Iterable[mp.mpf]) -> str:
    words = [f"{float(value).hex()}," for value in values]
    rows = "".join(f"    {' '.join(words[i : i + 4])}\n" for i in range(0, len(words), 4))
    return f"/* {comment} */\nstatic const real {name}[] = {{\n{rows}}};\n"


def polynomial(name: str, function: Callable[[mp.mpf], mp.mpf], interval: list[mp.mpf], terms: int) -> str:
    """The Chebyshev fit, which is within a bit of the best one, from the highest power down."""
    coefficients, error = mp.chebyfit(function, interval, terms, error=True)
    return array(name, f"Largest error {mp.nstr(error, 2)}.", coefficients)


def polynomials(bits: int) -> str:
    margin = mp.mpf("1.001")
    half_octave = mp.log(2) / 2 * margin
    half_step = half_octave / STEPS
    # Each has its number of terms in double and in float.
    fits = {
        "EXP_REMAINDER": (exp_remainder, [-half_octave, half_octave], 11, 5),
        "EXP_STEP_REMAINDER": (exp_remainder, [-half_step, half_step], 5, 2),
        "EXPM1_STEP_REMAINDER": (exp_remainder, [-half_step, half_step], 6, 3),
        "EXP2_SLOPE": (exp2_slope, [0, 1], 0, 5),
        "LOG_REMAINDER": (log_remainder, [0, (3 - 2 * mp.sqrt(2)) ** 2 * margin], 7, 3),
        "LOG_STEP_REMAINDER": (log_step_remainder, [0, margin / (2 * STEPS) ** 2], 3, 1),
    }
    return "".join(
        polynomial(name, function, interval, terms[bits == 32])
        for name, (function, interval, *terms) in fits.items()
        if terms[bits == 32]
    )


def tables(bits: int) -> str:
    steps = [mp.mpf(j) / STEPS for j in range(STEPS)]
    powers = [2**step for step in steps]
    return (
        array("EXP_STEPS", "2^(j / 16).", [rounded(power, bits) for power in powers])
        + array("EXP_STEP_ERRORS", "Their relative errors.", [p / rounded(p, bits) - 1 for p in powers])
        + array(
            "LOG_STEPS",
            "log(1 + j / 16), less log 2 from 1.5 on.",
            [mp.log((1 + step) / (1 if step < 0.5 else 2)) for step in steps],
        )
        + array("LOG_FACTORIALS", "log j!", [mp.loggamma(j + 1) for j in range(32)])
    )


@mp.workdps(50)
def header() -> str:
    text = "/* Written by tools/make_coefficients.py. */\n"
    for bits, high_bits in LN2_HIGH_BITS.items():
        high = mp.floor(mp.log(2) * 2**high_bits) / 2**high_bits
        text += f"#if GIBBS_BITS == {bits}\n"
        text += f"#define LN2_HIGH {float(high).hex()}\n#define LN2_LOW {float(mp.log(2) - high).hex()}\n"
        text += polynomials(bits) + tables(bits) + "#endif\n"
    return text


if __name__ == "__main__":
    HEADER.write_text(header())
