"""Ordinary least squares, solved exactly from sums of products."""

import itertools
import math
from fractions import Fraction

from cipherpool_core.errors import VerificationError
from cipherpool_core.plan.expr.expression import Number


def solve(*totals: Number) -> tuple[Fraction | None, ...]:
    """Returns the coefficients, then their variances, then R squared.

    `totals` holds the sum of each product of two of (1, x1, ..., xk, y), as an upper triangle by rows.
    """
    unknowns = math.isqrt(2 * len(totals)) - 1
    scale = math.lcm(*(total.denominator for total in totals))
    matrix = [[0] * (unknowns + 1) + [int(i == j) for j in range(unknowns)] for i in range(unknowns + 1)]
    for (i, j), total in zip(itertools.combinations_with_replacement(range(unknowns + 1), 2), totals, strict=True):
        matrix[i][j] = matrix[j][i] = int(total * scale)
    spread = matrix[0][0] * matrix[unknowns][unknowns] - matrix[0][unknowns] ** 2

    # Fraction-free Gauss-Jordan elimination (Bareiss): each division is exact. Sums of products are
    # positive semi-definite, so a pivot of zero means that the system is singular.
    determinant = 1
    for k in range(unknowns):
        lead = matrix[k]
        if lead[k] < 0:
            raise VerificationError("The totals give a negative variance, which no rows can have.")
        if lead[k] == 0:
            return (None,) * (2 * unknowns + 1)
        matrix = [
            row if row is lead else [(lead[k] * a - row[k] * b) // determinant for a, b in zip(row, lead, strict=True)]
            for row in matrix
        ]
        determinant = lead[k]

    *coefficients, residual = (Fraction(row[unknowns], determinant) for row in matrix)
    freedom = totals[0] - unknowns
    inverse = [Fraction(matrix[i][unknowns + 1 + i], determinant) for i in range(unknowns)]
    variances = [residual * entry / freedom if freedom > 0 else None for entry in inverse]
    return (*coefficients, *variances, 1 - residual * totals[0] * scale / spread if spread else Fraction(1))
