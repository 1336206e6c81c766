"""What the gather tile adds up: products for a convolution, distances for Adder."""

from enum import Enum


class Term(Enum):
    """What the gather tile makes of A and B. H is the input whose gradient is being summed."""

    PRODUCT = "a * b"
    DISTANCE = "-abs(a - b)"
    SIGNED_A = "a * sign(b - h)"
    SIGNED_B = "b * sign(a - h)"

    @property
    def is_signed(self) -> bool:
        return self in (Term.SIGNED_A, Term.SIGNED_B)
