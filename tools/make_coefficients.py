"""Write the polynomial coefficients of the vector exp and log: ``python tools/make_coefficients.py``."""

from collections.abc import Callable
from pathlib import Path

import mpmath as mp

HEADER = Path(__file__).parents[1] / "src/gibbs/_kernels/coefficients.h"
# The number of terms, and the bits of ln 2 that leave n * LN2_HIGH exact without a fused multiply-add.
PRECISIONS = {
    64: {"exp": 11, "log": 7, "unit": 10, "ln2": 32},
    32: {"exp": 5, "log": 3, "unit": 4, "ln2": 12},
}


def exp_remainder(r: mp.mpf) -> mp.mpf:
    """P in exp(r) = 1 + r + r^2 P(r)."""
    return mp.hyp1f1(1, 3, r) / 2


def log_remainder(z: mp.mpf) -> mp.mpf:
    """P in log((1 + s) / (1 - s)) = 2s + s z P(z), with z = s^2."""
    return 2 * mp.hyp2f1(1, 1.5, 2.5, z) / 3


def exp2_slope(r: mp.mpf) -> mp.mpf:
    """P in 2^r = 1 + r P(r)."""
    return mp.log(2) * mp.hyp1f1(1, 2, r * mp.log(2))


def table(name: str, function: Callable[[mp.mpf], mp.mpf], interval: list[mp.mpf], terms: int) -> str:
    """A C array, highest power first, of the Chebyshev fit, which is within a bit of the best one."""
    coefficients, error = mp.chebyfit(function, interval, terms, error=True)
    rows = "".join(f"    {float(c).hex()},\n" for c in coefficients)
    return f"/* Largest error {mp.nstr(error, 2)}. */\nstatic const real {name}[] = {{\n{rows}}};\n"


@mp.workdps(50)
def header() -> str:
    half_step = mp.log(2) / 2 * mp.mpf("1.001")
    largest_z = (3 - 2 * mp.sqrt(2)) ** 2 * mp.mpf("1.001")
    text = "/* Written by tools/make_coefficients.py. */\n"
    for bits, sizes in PRECISIONS.items():
        high = mp.floor(mp.log(2) * 2 ** sizes["ln2"]) / 2 ** sizes["ln2"]
        text += f"#if GIBBS_BITS == {bits}\n"
        text += f"#define LN2_HIGH {float(high).hex()}\n#define LN2_LOW {float(mp.log(2) - high).hex()}\n"
        text += table("EXP_REMAINDER", exp_remainder, [-half_step, half_step], sizes["exp"])
        text += table("LOG_REMAINDER", log_remainder, [0, largest_z], sizes["log"])
        text += table("UNIT_LOG_REMAINDER", log_remainder, [0, mp.mpf(1) / 9], sizes["unit"])
        text += table("EXP2_SLOPE", exp2_slope, [0, 1], 5) if bits == 32 else ""
        text += "#endif\n"
    return text


if __name__ == "__main__":
    HEADER.write_text(header())
