"""Names the 8-bit float types."""

from tegula._compiler import targets
from tegula._compiler.chips import CHIPS
from tegula._compiler.simulating import simulated_chip
from tegula._ir import dtypes

__all__ = ["determine_fp8_type"]


def determine_fp8_type(fp8_format: str = "e4m3") -> dtypes.dtype:
    """The dtype for `"e4m3"` or `"e5m2"` that the default target multiplies: OCP's or FNUZ."""
    kinds = {"e4m3": dtypes.float8_e4m3fn, "e5m2": dtypes.float8_e5m2}
    if fp8_format not in kinds:
        raise ValueError(f"fp8_format is 'e4m3' or 'e5m2', not {fp8_format!r}")
    chip = simulated_chip() or targets.default_amd_chip()
    if chip and CHIPS[chip].multiplies(f"{fp8_format}fnuz"):
        return dtypes.dtype(f"float8_{fp8_format}fnuz")
    return kinds[fp8_format]
