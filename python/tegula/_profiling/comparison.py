"""Compares a result with its reference. docs/kernels.md states the rules."""

import math
from collections.abc import Sequence
from typing import Any

from tegula._launch import arrays

#: A larger `atol` than this default is taken to be chosen with the size of the values in mind.
_USUAL_ATOL = 1e-2
#: No rounding explains an error of this share of a value and of the typical one together.
_GROSS = 0.1
#: The share of the elements that may always have such an error.
_GROSS_SHARE = 0.01
#: An error of this share of a value leaves nothing of it.
_LOST = 0.9
#: What is this small beside the inputs may be all that float32's rounding left of a zero.
_NOISE = 2.0**-19


def as_tensor(value: Any) -> Any:
    """torch reads neither negative strides nor NumPy's narrow floats."""
    import torch

    if arrays.is_numpy(value):
        value = value.astype(value.dtype if value.dtype.isbuiltin == 1 else "float32", order="C")
    tensor = torch.as_tensor(value).detach()
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def _is_packed(tensor: Any) -> bool:
    return str(tensor.dtype) == "torch.float4_e2m1fn_x2"


def as_numbers(tensor: Any) -> Any:
    """In float64 or int64, on which torch has every operation."""
    import torch

    tensor = tensor.view(torch.uint8) if _is_packed(tensor) else tensor
    return tensor.double() if tensor.is_floating_point() else tensor.long()


def magnitude_of(values: Sequence[Any]) -> float:
    """The largest finite magnitude in the float tensors among them, or 1 if there is none."""
    tensors = [as_tensor(x) for x in values if arrays.is_torch(x) or arrays.is_numpy(x)]
    floats = [x for x in tensors if x.is_floating_point() and x.numel() and not _is_packed(x)]
    return max((float(x.float().nan_to_num(0, 0, 0).abs().max()) for x in floats), default=1.0)


def root_mean_square(values: Any) -> float:
    return float(values.norm()) / math.sqrt(max(values.numel(), 1))


def _wrong_integers(result: Any, reference: Any, kind: Any, atol: float) -> Any:
    """`kind` is the type in which the reference was given."""
    import torch

    if reference.is_floating_point():
        is_exact = (reference.frac() == 0) & (reference.abs() * torch.finfo(kind).eps < 2)
        return is_exact & ((result - reference).abs() > atol)
    # float64 cannot tell large integers apart, but it can their halves.
    high = ((result >> 32) - (reference >> 32)).double()
    return (high * 2**32 + ((result & 2**32 - 1) - (reference & 2**32 - 1))).abs() > atol


def _wrong_specials(result: Any, reference: Any, kinds: Sequence[Any]) -> Any:
    """A NaN or an infinity on one side only, but for an overflow of a narrow type."""
    import torch

    limit = min((torch.finfo(x).max for x in kinds if x.is_floating_point), default=math.inf)
    overflows = (result * reference > 0) & (result.abs().minimum(reference.abs()) > _LOST * limit)
    # A reference that nears its type's limit may have passed it on the way to a smaller sum.
    if reference.numel() and reference.nan_to_num(0, 0, 0).abs().max() > limit / 2:
        overflows |= result.isfinite()
    return ~(result.isfinite() & reference.isfinite()) & ~overflows


def _wrong_as_a_whole(
    result: Any, reference: Any, is_off: Any, kind: Any, bounds: Sequence[float], noise: float
) -> Any:
    """The elements that show it, or None. It takes no `atol` that dwarfs the values."""
    import torch

    rtol, atol, ratio = bounds
    size, error = (
        reference.nan_to_num(0, 0, 0).abs(),
        (result - reference).nan_to_num(0, 0, 0).abs(),
    )
    if kind.is_floating_point:
        limits = torch.finfo(kind)
        error -= limits.eps * size.clamp(min=limits.smallest_normal)
    else:
        error -= 1
    typical = root_mean_square(size * ~is_off)
    matters = size > max(noise, _GROSS * typical)
    is_lost = matters & (is_off | (error > max(_LOST, rtol) * size))
    if is_lost.sum() > max(0.5, ratio) * matters.sum():
        return is_lost
    if typical > noise and atol <= _USUAL_ATOL:
        is_gross = ~is_off & (error > _GROSS * typical + max(_GROSS, rtol) * size)
        if is_gross.sum() > max(_GROSS_SHARE, ratio) * size.numel():
            return is_gross
    return None


def assert_mostly_close(
    actual: Any,
    expected: Any,
    rtol: float,
    atol: float,
    max_mismatched_ratio: float,
    equal_nan: bool = True,
    names: tuple[str, str] = ("the result", "the reference"),
    *,
    unwritten: Any = None,
    input_magnitude: float = 1.0,
) -> None:
    """The values are compared whatever their types and devices.

    `unwritten` marks elements that the kernel should have written, and did not.
    """
    import torch

    actual, expected = as_tensor(actual), as_tensor(expected)
    if actual.shape != expected.shape:
        raise AssertionError(
            f"{names[0]} has shape {tuple(actual.shape)}, and {names[1]} {tuple(expected.shape)}"
        )
    result, reference = as_numbers(actual), as_numbers(expected.to(actual.device))

    def refuse(wrong: Any, problem: str, allowed: int = 0) -> None:
        if wrong is not None and (count := int(wrong.sum())) > allowed:
            flat = wrong.flatten().byte().argmax()
            first = tuple(map(int, torch.unravel_index(flat, wrong.shape))) if wrong.dim() else ()
            raise AssertionError(
                f"{count} of {wrong.numel()} elements {problem}; the first is at {first}, where "
                f"{names[0]} has {result[first].item()} and {names[1]} {reference[first].item()}"
            )

    refuse(unwritten, "were never written")
    kinds = [torch.uint8 if _is_packed(x) else x.dtype for x in (actual, expected)]
    if not actual.is_floating_point():
        wrong = _wrong_integers(result, reference, kinds[1], atol)
        refuse(wrong, f"differ by more than atol={atol}, which no integer may")
    left, right = result.double(), reference.double()
    is_off = ~torch.isclose(left, right, rtol, atol, equal_nan)
    allowed = int(actual.numel() * max_mismatched_ratio)
    refuse(is_off, f"differ by more than rtol={rtol} and atol={atol}, and {allowed} may", allowed)
    refuse(is_off & _wrong_specials(left, right, kinds), "differ by a NaN or an infinity")
    bounds, noise = (rtol, atol, max_mismatched_ratio), _NOISE * input_magnitude
    wrong = _wrong_as_a_whole(left, right, is_off, kinds[0], bounds, noise)
    refuse(wrong, "are far off for their size, so the result is wrong as a whole")
