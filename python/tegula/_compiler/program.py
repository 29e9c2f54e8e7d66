"""A function compiled for one target, in the variants that its calls need."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from tegula._compiler import backends, chips, lowered_ir, options, pipeline, python_passes, targets
from tegula._compiler.pipeline import Compiled, Request
from tegula._compiler.python_passes import Pass
from tegula._errors import CompileError
from tegula._ir.parameters import Parameter
from tegula._ir.program import PrimFunc
from tegula._ir.sizes import span

#: On the CPU, a function that names threads is lowered for the chip with the most shared memory,
#: in its simplest form, and at the CPU's precision.
_SIMULATED_CHIP = chips.default_of("nvidia").name
_SIMULATED_BLACKWELL = chips.first_with("tcgen05").name
_SIMULATED_SWITCHES = ("disable_tma", "disable_wgmma", "disable_warp_specialization", "ieee_gemm")
_WHY_SIMULATED = "names threads, so the CPU simulates its program for a GPU"


class _Stages(Mapping[str, Any]):
    """Each stage is made when it is first asked for."""

    def __init__(self, makers: Mapping[str, Callable[[], Any]]) -> None:
        self._makers = {stage: functools.cache(make) for stage, make in makers.items()}

    def __getitem__(self, stage: str) -> Any:
        if stage not in self._makers:
            raise KeyError(f"this target has no stage {stage!r}; it has {', '.join(self._makers)}")
        return self._makers[stage]()

    def __contains__(self, stage: object) -> bool:
        return stage in self._makers

    def __iter__(self) -> Iterator[str]:
        return iter(self._makers)

    def __len__(self) -> int:
        return len(self._makers)


def _may_be_aligned(parameter: Parameter, target: str) -> bool:
    if parameter.shape is None:
        return False
    limit, geometry = targets.span_limit(target), parameter.shape + (parameter.strides or ())
    is_static = all(isinstance(size, int) for size in geometry)
    return limit is None or not is_static or span(parameter, {}) < limit


def _request_of(func: PrimFunc, target: str, pass_configs: Mapping[str, Any] | None) -> Request:
    """For the variant that is compiled first."""
    switches, level = options.switches(pass_configs), options.register_usage_level(pass_configs)
    if origin := func._origin:
        switches = tuple(sorted({*switches, *origin.switches}))
        if origin.passes_done:
            return Request(func.name, func._ir, target, switches, origin.aligned, level)
    if func._forbids_fast_math:
        switches = tuple(switch for switch in switches if switch != "fast_math")
    tensors = tuple(n for n, each in enumerate(func._parameters) if _may_be_aligned(each, target))
    if target != "cpu":
        return Request(func.name, func._ir, target, switches, tensors, register_usage_level=level)
    if not func._uses_threads:
        return Request(func.name, func._ir, target, switches, ())
    switches = tuple(sorted({*switches, *_SIMULATED_SWITCHES} - {"fast_math"}))
    chip = _SIMULATED_BLACKWELL if func._needs_blackwell else _SIMULATED_CHIP
    return Request(func.name, func._ir, chip, switches, tensors, is_simulated=True)


class CompiledProgram:
    """It knows nothing of arguments or devices. A variant is compiled when it is asked for."""

    def __init__(
        self,
        func: PrimFunc,
        chip: str,
        pass_configs: Mapping[str, Any] | None = None,
        passes: Sequence[Pass] | None = None,
    ) -> None:
        self.func, self.name, self.target = func, func.name, chip
        merged = pass_configs
        if func._pass_configs:
            merged = {**func._pass_configs, **(pass_configs or {})}
        request = _request_of(func, chip, merged)
        #: That of the variant for aligned tensors that do not overlap.
        self.request = dataclasses.replace(
            request,
            passes=python_passes.checked(passes),
            origin=func._origin,
            forbids_overlap=func._forbids_overlap,
        )
        if func._calls_cpp:
            given = (merged or {}).get(options.COMPILE_FLAGS)
            flags = options.cpp_flags(func.attrs.get("tilelang_compile_flags"), given)
            self.request = dataclasses.replace(self.request, cpp_flags=flags)
        self._pass_configs = dict(pass_configs or {})
        self._compiled: Compiled | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return CompiledProgram, (self.func, self.target, self._pass_configs, self.request.passes)

    def for_target(self, chip: str, func: PrimFunc | None = None) -> CompiledProgram:
        """With the same options. `func` takes the place of its function."""
        self.require_ir("compile it for another chip")
        return CompiledProgram(func or self.func, chip, self._pass_configs, self.request.passes)

    def require_ir(self, purpose: str) -> None:
        """Raises if the program has only its machine code, as one from a file does."""

    @property
    def title(self) -> str:
        title = f"{self.name} for {self.target}"
        return f"{title} (it {_WHY_SIMULATED})" if self.request.is_simulated else title

    @property
    def compiled(self) -> Compiled:
        """The variant of `request`."""
        # Before Python 3.12, `cached_property` would let only one kernel compile at a time.
        try:
            self._compiled = self._compiled or self._compile(self.request)
        except CompileError as error:
            if self.request.is_simulated:
                error.args = (f"{error}\n'{self.name}' {_WHY_SIMULATED}",)
            raise
        return self._compiled

    def _compile(self, request: Request) -> Compiled:
        return pipeline.compile_request(request)

    def request_for(self, aligned: tuple[int, ...], aliased: tuple[int, ...]) -> Request:
        """For the variant that relies on just the alignment and separation that a call has."""
        aligned = self.request.aligned and aligned
        request = dataclasses.replace(self.request, aligned=aligned, aliased=aliased)
        if obstacle := lowered_ir.obstacle_to(request, [x.name for x in self.func._parameters]):
            raise ValueError(obstacle)
        return self.request if request.passes_done else request

    def variant(self, request: Request) -> Compiled:
        return self.compiled if request == self.request else self._compile(request)

    @functools.cached_property
    def asm(self) -> Mapping[str, Any]:
        """The variant of `request` at each stage."""
        request, compiled = self.request, self.compiled
        backend = backends.backend_for(request.chip)

        @functools.cache
        def generated() -> tuple[str, bytes]:
            return pipeline.generate(pipeline.lower(request)[0], as_object=False)

        makers: dict[str, Callable[[], Any]] = {
            "tile": lambda: request.module().operation.get_asm(enable_debug_info=True),
            "llvm": lambda: compiled.llvm or generated()[0],
            backend.ASSEMBLY_STAGE: lambda: compiled.ptx or generated()[1].decode(),
        }
        if targets.is_spirv(request.chip):
            del makers["llvm"]
        if backend.BINARY_STAGE and not request.is_simulated:
            makers[backend.BINARY_STAGE] = lambda: compiled.binary
        return _Stages(makers)

    def assembly(self) -> str:
        stage = backends.backend_for(self.request.chip).ASSEMBLY_STAGE
        if stage not in self.asm:
            self.require_ir("show its assembly")
        return self.asm[stage]

    def nvidia_stage(self, stage: str, what: str) -> Any:
        """One that other targets lack. `what` is its name in the error."""
        if stage not in self.asm:
            target = "the CPU" if self.target == "cpu" else self.target
            raise ValueError(
                f"'{self.name}' is compiled for {target}, so it has no {what}; "
                "compile it with target='cuda'"
            )
        return self.asm[stage]

    def binary(self) -> bytes:
        if self.request.is_simulated:
            raise ValueError(
                f"'{self.name}' {_WHY_SIMULATED}, and has no binary; compile it with target='cuda'"
            )
        return self.compiled.binary
