"""Whole-number arithmetic on sizes."""

CACHE_LINE = 64


def ceil_div(total: int, part: int) -> int:
    return -(-total // part)


def round_up(total: int, part: int) -> int:
    return ceil_div(total, part) * part
