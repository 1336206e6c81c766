"""Sums of products of sizes, by which two formulas are known to be one.

So `length * 384 // 384` is `length` again, and the equal layers of a model share their formulas.
A polynomial maps each product, a sorted tuple of slots, to its coefficient. Whatever is no sum or
product, such as a minimum, counts as a new unknown.
"""

import math
from collections.abc import Mapping

Polynomial = dict[tuple[int, ...], int]

_MOST_TERMS, _MOST_FACTORS = 12, 8


def added(left: Polynomial, right: Polynomial, sign: int) -> Polynomial | None:
    total = left.copy()
    for product, coefficient in right.items():
        total[product] = total.get(product, 0) + sign * coefficient
        if not total[product]:
            del total[product]
    return total if len(total) <= _MOST_TERMS else None


def multiplied(left: Polynomial, right: Polynomial) -> Polynomial | None:
    if len(right) == 1 and () in right:
        return {product: coefficient * right[()] for product, coefficient in left.items()}
    total: Polynomial = {}
    for one, a in left.items():
        for other, b in right.items():
            product = tuple(sorted(one + other))
            if len(product) > _MOST_FACTORS:
                return None
            total[product] = total.get(product, 0) + a * b
    return added({}, total, 1)


def divided(left: Polynomial, right: Polynomial) -> Polynomial | None:
    """Return the quotient, rounded down, if the remainder is the same for all sizes."""
    if len(right) > 1:
        return {(): 1} if left == right else None
    [(divisor, factor)] = right.items()
    quotient: Polynomial = {}
    for product, coefficient in left.items():
        rest = [*product]
        for slot in divisor:
            if slot not in rest:
                return None
            rest.remove(slot)
        if product and coefficient % factor:
            return None
        quotient[tuple(rest)] = coefficient // factor
    return added({}, quotient, 1)


def least(polynomial: Polynomial, floors: Mapping[int, int]) -> float:
    """Return a lower bound, given one of 0 or more for some of the unknowns."""
    total = 0
    for product, term in polynomial.items():
        for slot in product:
            if term < 0 or slot not in floors:
                return -math.inf
            term *= floors[slot]
        total += term
    return total
