#!/usr/bin/env python3
"""Fits the polynomials of the inline vector math, and prints codegen/llvm/polynomials.h.

    scripts/fit_polynomials.py | clang-format-19 > codegen/llvm/polynomials.h

Each fit minimizes the worst weighted error by Lawson's method: least squares, again and again, with more
weight where the error was large. The coefficients are rounded one at a time, and those that are still free
make up for each rounding. Needs mpmath (Debian's python3-mpmath).
"""

from collections.abc import Callable
from dataclasses import dataclass

import mpmath as mp
from mpmath import mpf

mp.mp.dps = 70
POINTS = 160
FIRST_ROUNDS, LATER_ROUNDS = 40, 5
PRECISION = {"F32": 24, "F64": 53}


@dataclass(frozen=True)
class Fit:
    """P(t) / Q(t), close to function(x) for |x| <= limit. t is x * x for an even function, else x."""

    name: str
    meaning: str
    function: Callable[[mpf], mpf]
    limit: mpf
    terms: dict[str, tuple[int, int]]  # by dtype: of P, and of Q, whose first is 1
    even: bool = True
    one_sided: bool = False  # only for x >= 0
    exact_at_zero: bool = True
    weight: Callable[[mpf], mpf] | None = None  # the error is relative if there is none


FITS = [
    Fit("EXP", "exp(x)", mp.exp, mp.log(2) / 2, {"F32": (6, 1), "F64": (12, 1)}, even=False),
    Fit(
        "EXPM1",
        "(expm1(x) - x) / x^2",
        lambda x: (mp.expm1(x) - x) / x**2,
        mp.log(2) / 2,
        {"F32": (5, 1), "F64": (11, 1)},
        even=False,
        exact_at_zero=False,
        weight=lambda x: abs(x**2 / mp.expm1(x)),
    ),
    Fit(
        "LOG",
        "(2 atanh(x) / x - 2) / x^2",
        lambda x: (2 * mp.atanh(x) / x - 2) / x**2,
        3 - mp.sqrt(8),
        {"F32": (3, 1), "F64": (7, 1)},
        exact_at_zero=False,
        weight=lambda x: x**2 / 2,
    ),
    Fit("SIN", "sin(x) / x", mp.sinc, mp.pi / 4, {"F32": (4, 1), "F64": (7, 1)}),
    Fit("COS", "cos(x)", mp.cos, mp.pi / 4, {"F32": (5, 1), "F64": (8, 1)}),
    Fit("TANH", "tanh(x) / x", lambda x: mp.tanh(x) / x, mpf(9), {"F32": (5, 5)}),
    Fit("ERF", "erf(x) / x", lambda x: mp.erf(x) / x, mpf(4), {"F32": (6, 6)}),
    Fit(
        "ERFC",
        "erfc(x) exp(x^2)",
        lambda x: mp.erfc(x) * mp.exp(x * x),
        mpf(10.25),
        {"F32": (5, 6)},
        even=False,
        one_sided=True,
    ),
]


def rounded(number: mpf, bits: int) -> mpf:
    with mp.workprec(bits):
        return +number


class Problem:
    """The unknowns are P's coefficients, then Q's. P(t) - f Q(t) is linear in them."""

    def __init__(self, fit: Fit, dtype: str) -> None:
        self.split, below = fit.terms[dtype]
        nodes = [mp.cos(mp.pi * (i + 0.5) / POINTS) for i in range(POINTS)]
        xs = [fit.limit * ((node + 1) / 2 if fit.even or fit.one_sided else node) for node in nodes]
        self.ts = [x * x if fit.even else x for x in xs]
        self.rows: list[list[mpf]] = []
        for x, t in zip(xs, self.ts, strict=True):
            f = fit.function(x)
            weight = fit.weight(x) if fit.weight else 1 / f
            row = [t**i for i in range(self.split)] + [-f * t**i for i in range(below)]
            self.rows.append([weight * entry for entry in row])
        self.coefficients = [mpf(0)] * self.split + [mpf(1)] + [mpf(0)] * (below - 1)
        self.free = [i for i in range(self.split + below) if i != self.split]
        self.emphasis = [mpf(1)] * POINTS

    def denominators(self) -> list[mpf]:
        return [mp.polyval(self.coefficients[self.split :][::-1], t) for t in self.ts]

    def errors(self) -> list[mpf]:
        return [
            mp.fdot(row, self.coefficients) / q for row, q in zip(self.rows, self.denominators(), strict=True)
        ]

    def improve(self) -> None:
        scales = [
            mp.sqrt(emphasis) / q for emphasis, q in zip(self.emphasis, self.denominators(), strict=True)
        ]
        rows = [[scale * entry for entry in row] for scale, row in zip(scales, self.rows, strict=True)]
        residuals = [mp.fdot(row, self.coefficients) for row in rows]
        columns = [[row[i] for row in rows] for i in self.free]
        normal = mp.matrix([[mp.fdot(a, b) for b in columns] for a in columns])
        steps = mp.lu_solve(normal, mp.matrix([mp.fdot(a, residuals) for a in columns]))
        for i, step in zip(self.free, steps, strict=True):
            self.coefficients[i] -= step
        emphasis = [
            old * mp.sqrt(abs(error)) for old, error in zip(self.emphasis, self.errors(), strict=True)
        ]
        total = mp.fsum(emphasis)
        self.emphasis = [entry / total for entry in emphasis]


def solve(fit: Fit, dtype: str) -> Problem:
    problem = Problem(fit, dtype)
    if fit.exact_at_zero:
        problem.coefficients[problem.free.pop(0)] = rounded(fit.function(mpf(10) ** -30), PRECISION[dtype])
    rounds = FIRST_ROUNDS
    while problem.free:
        for _ in range(rounds):
            problem.improve()
        i = problem.free.pop(0)
        problem.coefficients[i] = rounded(problem.coefficients[i], PRECISION[dtype])
        rounds = LATER_ROUNDS
    return problem


def pieces(number: mpf, widths: list[int]) -> list[mpf]:
    """Positive parts that add up to `number`, each of so few bits that small multiples of it are exact."""
    parts = []
    for width in widths:
        parts.append(mp.fadd(number, 0, prec=width, rounding="d"))
        number -= parts[-1]
    return parts


def print_series(name: str, dtype: str, numbers: list[mpf]) -> None:
    digits = 9 if dtype == "F32" else 17
    listed = ", ".join(f"{float(number):.{digits}g}" for number in numbers)
    print(f"static const series {name} = {{{len(numbers)}, {{{listed}}}}};")


def main() -> None:
    print("/* Written by scripts/fit_polynomials.py. Coefficients start from the constant term. */")
    print("#pragma once\n\ntypedef struct series {\nint count;\ndouble at[12];\n} series;")
    for fit in FITS:
        for dtype, (_, below) in fit.terms.items():
            problem = solve(fit, dtype)
            worst = float(max(abs(error) for error in problem.errors()))
            variable = "x^2" if fit.even else "x"
            span = f"{'0 <= x' if fit.one_sided else '|x|'} <= {float(fit.limit):.4g}"
            print(f"\n/* {fit.meaning} in {variable}, for {span}; error {worst:.1e}. */")
            print_series(f"{fit.name}_{dtype}", dtype, problem.coefficients[: problem.split])
            if below > 1:
                print_series(f"{fit.name}_DIVISOR_{dtype}", dtype, problem.coefficients[problem.split :])
    print(
        "\n/* Constants as sums, whose leading parts have few bits. "
        "Angles are reduced in f64, whatever their dtype. */"
    )
    print_series("LN2_F32", "F32", pieces(mp.log(2), [15, 24]))
    print_series("LN2_F64", "F64", pieces(mp.log(2), [41, 53]))
    print_series("HALF_PI_F32", "F64", pieces(mp.pi / 2, [33, 53]))
    print_series("HALF_PI_F64", "F64", pieces(mp.pi / 2, [33, 33, 33, 53]))


if __name__ == "__main__":
    main()
