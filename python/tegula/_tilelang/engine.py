"""`tilelang.engine`, and what remains of `tilelang.cache`."""

from typing import Any, NamedTuple

from tegula._compiler import cache, targets
from tegula._ir.parameters import Parameter
from tegula._ir.program import PrimFunc
from tegula._runtime.kernel import JITKernel


class CompiledArtifact(NamedTuple):
    kernel_source: str
    params: list[Parameter]


def lower(
    func: PrimFunc,
    target: targets.Target = "auto",
    target_host: Any = None,
    runtime_only: bool = False,
    enable_host_codegen: bool = False,
    enable_device_compile: bool = False,
) -> CompiledArtifact:
    """The `kernel_source` and `params` of a `T.prim_func`.

    The options after `target` choose among TVM's modules, which the result does not have.
    """
    kernel = JITKernel(func, target=target)
    return CompiledArtifact(kernel.get_kernel_source(), kernel.params)


def clear_cache() -> None:
    """Does what `tegula cache clear` does."""
    for file in cache.files():
        cache.remove(file)
