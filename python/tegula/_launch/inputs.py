"""What a compiled kernel takes from its caller, and which of that it writes to."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tegula._ir.parameters import Parameter

if TYPE_CHECKING:
    from tegula._runtime.kernel import JITKernel


def inputs_of(kernel: JITKernel) -> list[Parameter]:
    return [each for position, each in enumerate(kernel.params) if position not in kernel.out_idx]


def written_inputs(kernel: JITKernel) -> list[str]:
    """Their names. A write through an address that the kernel loads goes unseen."""
    inputs = inputs_of(kernel)
    return [inputs[number].name for number in kernel._accesses.written_inputs]
