"""Whole-number arithmetic on sizes."""

CACHE_LINE = 64
LONGEST_MASKED = 2**30  # of a row that masks apply to, since they count in 32 bits


def ceil_div(total: int, part: int) -> int:
    return -(-total // part)


def round_up(total: int, part: int) -> int:
    return total + -total % part
