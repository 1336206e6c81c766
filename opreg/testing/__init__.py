"""Tools for testing kernels: the conformance kit, and the operators' plain `reference`."""

from opreg.testing._kit import check, check_case

__all__ = ["check", "check_case"]
