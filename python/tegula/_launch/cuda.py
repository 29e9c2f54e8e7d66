"""Loads kernels onto an NVIDIA GPU and launches them."""

import ctypes
import math
from collections.abc import Callable
from typing import Any

from tegula._compiler import targets
from tegula._compiler.chips import CHIPS
from tegula._compiler.pipeline import Compiled
from tegula._drivers import cuda_driver, libcuda
from tegula._drivers.cuda_driver import check
from tegula._launch import limits, plan
from tegula._launch.gpu import GpuProgram

_PORTABLE_CLUSTER_BLOCKS = 8
#: The major numbers of its compute capabilities.
_BLACKWELL = (10, 11, 12)


def map_constants(floats: str, element_bytes: int, swizzle: int) -> tuple[str, str]:
    """The names that cuda.h gives to a tensor map's type of elements, and to its swizzle."""
    kinds = {"f16": "FLOAT16", "bf16": "BFLOAT16", "f32": "FLOAT32"}
    kind = kinds[floats] if floats else f"UINT{8 * element_bytes:d}"
    width = f"{swizzle:d}B" if swizzle else "NONE"
    return f"CU_TENSOR_MAP_DATA_TYPE_{kind}", f"CU_TENSOR_MAP_SWIZZLE_{width}"


def _encode(tensor: plan.TensorMap) -> Any:
    limits.check_tensor_map(tensor)
    cuda = cuda_driver.api()
    kind, swizzle = map_constants(tensor.floats, tensor.element_bytes, tensor.swizzle)
    geometry = (
        getattr(cuda.CUtensorMapDataType, kind),
        len(tensor.sizes),
        tensor.address,
        [cuda.cuuint64_t(size) for size in reversed(tensor.sizes)],
        # The binding wants a list that is not empty.
        [cuda.cuuint64_t(pitch) for pitch in limits.pitches_of(tensor)[::-1] or [0]],
    )
    options = (
        cuda.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        getattr(cuda.CUtensorMapSwizzle, swizzle),
        cuda.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
        cuda.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )
    if not tensor.im2col:
        box = [cuda.cuuint32_t(extent) for extent in reversed(tensor.box)]
        steps = [cuda.cuuint32_t(1)] * len(box)
        return check(cuda.cuTensorMapEncodeTiled(*geometry, box, steps, *options))
    (lower, upper, stride), (pixels, channels) = tensor.im2col, tensor.box
    steps = [cuda.cuuint32_t(step) for step in (1, stride, stride, 1)]
    corners = [lower] * 2, [upper] * 2
    return check(
        cuda.cuTensorMapEncodeIm2col(*geometry, *corners, channels, pixels, steps, *options)
    )


def _mend_for_blackwell(tensor: plan.TensorMap, address: int) -> None:
    """The driver may set bit 85 for a tensor that spans under 128 KiB, and loads then fault.

    NVIDIA's notes for driver 595.71.05 say to clear it. No driver is known to be free of this.
    """
    steps = zip(tensor.sizes, [*limits.pitches_of(tensor), tensor.element_bytes], strict=True)
    if sum((size - 1) * pitch for size, pitch in steps) + tensor.element_bytes < 128 * 1024:
        ctypes.c_uint64.from_address(address + 8).value &= ~(1 << 85 - 64)


def _image_for(compiled: Compiled, chip: str, device: int) -> bytes:
    actual = cuda_driver.capability_of(device)
    if not targets.runs_on(chip, actual):
        raise RuntimeError(
            f"this kernel is compiled for {chip}, and cuda:{device} is sm_{actual}; "
            "compile it with target='cuda'"
        )
    # The driver compiles the PTX itself for a later generation, or if the cubin is too new for it.
    is_native = actual // 10 == targets.capability_of(chip) // 10
    is_native &= cuda_driver.version() >= cuda_driver.ASSEMBLER_VERSION
    return compiled.binary if is_native else compiled.ptx.encode() + b"\0"


def _check_block(launch: dict[str, Any], chip: str, device: int) -> None:
    """A later chip may allow less than the one that the kernel was compiled for."""
    for entry, attribute, unit in [
        ("threads", "MAX_THREADS_PER_BLOCK", "threads"),
        ("shared_bytes", "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN", "bytes of shared memory"),
    ]:
        if launch[entry] > (limit := cuda_driver.attribute(attribute, device)):
            raise RuntimeError(
                f"this kernel for {chip} takes {launch[entry]} {unit} in each block, and "
                f"cuda:{device} allows {limit}; compile it with target='cuda'"
            )
    if launch.get("cooperative") and not cuda_driver.attribute("COOPERATIVE_LAUNCH", device):
        raise RuntimeError(f"T.sync_grid needs a cooperative launch, which cuda:{device} lacks")


def _launch_early(function: Any, *arguments: Any) -> Any:
    """`cuLaunchKernel`, for a kernel that may start before the one ahead of it has ended."""
    cuda, (*geometry, parameters, extra) = cuda_driver.api(), arguments
    name = cuda.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
    attribute = libcuda.LaunchAttribute(name, (1,))
    config = libcuda.LaunchConfig(*geometry, ctypes.addressof(attribute), 1)
    return cuda.cuLaunchKernelEx(config, function, parameters, extra)


class CudaProgram(GpuProgram):
    _driver, _is_amd = cuda_driver, False

    def __init__(self, compiled: Compiled, chip: str, device: int) -> None:
        self._chip = CHIPS[chip]
        image = _image_for(compiled, chip, device)
        for launch in compiled.launches:
            _check_block(launch, chip, device)
        super().__init__(image, compiled.launches, device)

    def _load_module(self, image: bytes) -> Any:
        return check(cuda_driver.api().cuModuleLoadData(image))

    def _unload_module(self, module: Any) -> None:
        check(cuda_driver.api().cuModuleUnload(module))

    def _function_for(self, launch: dict[str, Any], module: Any) -> Any:
        cuda = cuda_driver.api()
        function = check(cuda.cuModuleGetFunction(module, launch["name"].encode()))
        settings = {"MAX_DYNAMIC_SHARED_SIZE_BYTES": launch["shared_bytes"]}
        if math.prod(launch.get("cluster", ())) > _PORTABLE_CLUSTER_BLOCKS:
            settings["NON_PORTABLE_CLUSTER_SIZE_ALLOWED"] = 1
        for name, value in settings.items():
            member = getattr(cuda.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")
            check(cuda.cuFuncSetAttribute(function, member, value))
        return function

    def _blocks_on_a_processor(self, function: Any, threads: int, shared_bytes: int) -> int:
        occupancy = cuda_driver.api().cuOccupancyMaxActiveBlocksPerMultiprocessor
        return check(occupancy(function, threads, shared_bytes))

    def _resident(self, launch: dict[str, Any], function: Any) -> int:
        count = self._resident_in_clusters if "cluster" in launch else super()._resident
        blocks = count(launch, function)
        if columns := launch.get("tensor_memory_columns"):
            # A block takes these as it runs, so the driver does not know how many.
            each = self._chip.tensor_memory_columns // columns
            blocks = min(blocks, each * cuda_driver.processors_of(self._device))
        return blocks

    def _resident_in_clusters(self, launch: dict[str, Any], function: Any) -> int:
        """A cluster cannot span two groups of processors, so some may stay empty."""
        cuda = cuda_driver.api()
        config = cuda.CUlaunchConfig()
        config.gridDimX, config.gridDimY, config.gridDimZ = launch["cluster"]
        config.blockDimX, config.blockDimY, config.blockDimZ = launch["threads"], 1, 1
        config.sharedMemBytes = launch["shared_bytes"]
        clusters = check(cuda.cuOccupancyMaxActiveClusters(function, config))
        return clusters * math.prod(launch["cluster"])

    def _launcher(self, launch: dict[str, Any]) -> Callable[..., Any]:
        cuda = cuda_driver.api()
        if launch.get("starts_early"):
            return _launch_early
        return cuda.cuLaunchCooperativeKernel if launch.get("cooperative") else cuda.cuLaunchKernel

    def _store(self, parameter: Any) -> tuple[Any, int]:
        if isinstance(parameter, bytes):
            return super()._store(parameter)
        encoded = _encode(parameter)
        if cuda_driver.capability_of(self._device) // 10 in _BLACKWELL:
            _mend_for_blackwell(parameter, encoded.getPtr())
        return encoded, encoded.getPtr()
