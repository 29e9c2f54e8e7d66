"""The members of TileLang's kernels and jitted functions that Tegula has under other names."""

import inspect
import types
from collections.abc import Callable
from typing import Any, Literal, NoReturn

from tegula._compiler.program import CompiledProgram
from tegula._ir.program import PrimFunc


def check_execution_backend(name: Any) -> None:
    """Any name will do, but it stands where a call by position might well put the target."""
    is_chip = isinstance(name, str) and name.startswith(("sm_", "gfx"))
    if is_chip or name in ("cpu", "cuda", "hip") or not isinstance(name, str | None):
        raise TypeError(f"{name!r} is not an execution_backend; pass a target as target=...")


def _refused(name: str, instead: str) -> Any:
    def refuse(_: object) -> NoReturn:
        raise AttributeError(f"only TileLang's kernels have '{name}'; {instead}")

    return property(refuse, doc=f"Only TileLang has this; {instead}.")


class OfKernel:
    _program: CompiledProgram
    config: dict[str, Any] | None
    latency: float | None
    ref_latency: float | None
    get_kernel_source: Callable[..., str]
    get_host_source: Callable[..., str]
    get_profiler: Callable[..., Any]

    #: TileLang's is generic, so annotations subscript it.
    __class_getitem__ = classmethod(types.GenericAlias)  # type: ignore[var-annotated]

    adapter = _refused("adapter", "call the kernel itself")
    artifact = _refused("artifact", "see kernel.asm and kernel.params")
    resource_usage = _refused("resource_usage", "see kernel.explain()")
    n_regs = _refused("n_regs", "see kernel.explain()")
    n_spills = _refused("n_spills", "see kernel.explain()")
    n_max_threads = _refused("n_max_threads", "see kernel.explain()")
    print_source_code = _refused("print_source_code", "use show_source or export_sources")

    @classmethod
    def from_tilelang_function(cls, tilelang_func: PrimFunc, **options: Any) -> Any:
        """The same as the constructor."""
        construct: Any = cls
        return construct(tilelang_func, **options)

    @property
    def prim_func(self) -> PrimFunc:
        """The traced function."""
        return self._program.func

    @property
    def torch_function(self) -> Any:
        """The kernel itself, which takes torch's tensors."""
        return self

    @property
    def kernel_source(self) -> str:
        """What `get_kernel_source` gives."""
        return self.get_kernel_source()

    @property
    def host_source(self) -> str:
        """What `get_host_source` gives."""
        return self.get_host_source()

    def run_once(self, func: Callable[..., Any] | None = None) -> Any:
        """What the kernel gives for made-up inputs, or what `func` gives."""
        return self.get_profiler().run_once(func)

    def update_tuner_result(
        self, latency: float, config: dict[str, Any], ref_latency: float | None
    ) -> Any:
        """Sets those attributes, and gives the kernel."""
        self.latency, self.config, self.ref_latency = latency, config, ref_latency
        return self

    def get_tuner_result(self) -> dict[str, Any]:
        """`latency`, `config` and `ref_latency`."""
        if self.latency is None:
            raise ValueError("this kernel was not tuned; put @tegula.autotune above @tegula.jit")
        return {"latency": self.latency, "config": self.config, "ref_latency": self.ref_latency}


def _option(name: str) -> Any:
    return property(lambda self: self._options.get(name), doc="As it was given to the decorator.")


class OfJitFunction:
    _layers: list[Any]
    _signature: inspect.Signature
    mode: Literal["lazy", "eager"]

    out_idx, target, pass_configs = map(_option, ("out_idx", "target", "pass_configs"))
    execution_backend, target_host = map(_option, ("execution_backend", "target_host"))
    verbose, compile_flags = map(_option, ("verbose", "compile_flags"))

    @property
    def signature(self) -> inspect.Signature:
        """That of the decorated function."""
        return self._signature

    @property
    def func(self) -> Callable[..., Any]:
        """The decorated function."""
        return self._layers[0]

    @property
    def func_source(self) -> str:
        """The text of its `def`."""
        return inspect.getsource(self._layers[-1])

    def is_lazy_mode(self) -> bool:
        """Whether a call gives a kernel, instead of running one."""
        return self.mode == "lazy"
