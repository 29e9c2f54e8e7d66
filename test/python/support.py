"""Runs a kernel on each target: on the GPU where it can, and otherwise in the simulator."""

import dataclasses
import functools
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import tegula
import tegula.language as T
from tegula._compiler.chips import CHIPS

GPU_TARGETS = ("sm_80", "sm_89", "sm_90a")
ORDERS = ("latest", "earliest", "random")


@functools.cache
def can_launch(chip):
    if not chip.startswith(("sm_", "gfx")):
        return False
    if not torch.cuda.is_available() or chip.startswith("gfx") != bool(torch.version.hip):
        return False
    if torch.version.hip:
        return torch.cuda.get_device_properties().gcnArchName.startswith(chip)
    major, minor = torch.cuda.get_device_capability()
    actual, wanted = 10 * major + minor, int(chip.strip("sm_a"))
    return actual == wanted if chip.endswith("a") else actual >= wanted


needs_gpu = pytest.mark.skipif(not can_launch("sm_80"), reason="needs an NVIDIA GPU")


def _bytes_on_gpu(tensor):
    return torch.empty(0, dtype=torch.uint8).set_(tensor.untyped_storage()).cuda()


def _to_gpu(tensor, storage=None):
    """Keeps the tensor's strides and its offset, and so its alignment."""
    storage = _bytes_on_gpu(tensor) if storage is None else storage
    moved = torch.empty(0, dtype=tensor.dtype, device="cuda")
    return moved.set_(
        storage.untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.stride()
    )


def _as_tensor(array):
    """On the same memory. torch takes the narrow floats only as integers."""
    return torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, array.dtype.name))


def _as_array(tensor):
    bits = tensor.view(getattr(torch, f"int{8 * tensor.itemsize}")).numpy()
    return bits.view(T.dtype(tensor.dtype).as_numpy())


@functools.cache
def _remark_definitions():
    tool = Path(__file__).parents[2] / "tools" / "write_reference.py"
    return runpy.run_path(str(tool))["remark_definitions"]()


def remarks(kernel, name, **fields):
    """Those with this name and these fields. `...` stands for any value, and None for none."""
    # A misspelt name or field would make every test for an absence pass.
    assert set(fields) <= set(_remark_definitions()[name].fields)

    def matches(remark, key, value):
        return key in remark.fields if value is ... else remark.fields.get(key) == value

    named = (remark for remark in kernel.remarks if remark.name == name)
    return [x for x in named if all(matches(x, *field) for field in fields.items())]


def has_remark(kernel, name, **fields):
    return bool(remarks(kernel, name, **fields))


@dataclasses.dataclass(frozen=True)
class Target:
    name: str

    @property
    def is_amd(self):
        return self.name.startswith("gfx")

    @property
    def is_nvidia(self):
        return self.name.startswith("sm_")

    @property
    def is_shader(self):
        """Such a target has no LLVM IR, and no warps whose lanes share a gemm's registers."""
        return CHIPS[self.name].vendor == "spirv"

    @property
    def takes_host_arrays(self):
        return self.name in ("cpu", "webgpu")

    @property
    def has_tma(self):
        return self.has("tma")

    def has(self, feature):
        return CHIPS[self.name].has(feature)

    @property
    def is_simulated(self):
        return not self.takes_host_arrays and not can_launch(self.name)

    @property
    def is_launched(self):
        return can_launch(self.name)

    @property
    def device(self):
        return "cuda" if self.is_launched else "cpu"

    @property
    def lanes(self):
        return 64 if self.is_amd else 32

    def multipliable(self, text):
        """With each name of an fp8 type changed to that of the one its matrix units take."""
        is_fnuz = self.name == "gfx942"
        return re.sub(r"(float8_e\dm\d)(fn)?\b", r"\1fnuz", text) if is_fnuz else text

    def assert_pipelined(self, kernel, stages, tile):
        """On some chips, plain loads run ahead in registers and not in a multi-buffer."""
        is_staged = self.has("register_staging")
        is_staged &= has_remark(kernel, "prefetched-in-registers", buffer=tile)
        pipelined = remarks(kernel, "pipelined", stages=stages)
        pipelined += remarks(kernel, "pipelined", asked=stages)
        assert (
            self.name == "cpu" or is_staged or any(tile in x.fields["buffers"] for x in pipelined)
        )

    def compile(self, func, out_idx=None, **options):
        """Gives a function of CPU torch tensors, with the kernel as its `kernel`."""
        kernel = tegula.compile(func, out_idx, target=self.name, **options)
        run = functools.partial(self.run, kernel)
        run.kernel = kernel
        return run

    def run_in_place(self, kernel, *args):
        """For addresses, which cannot be moved to the GPU afterwards."""
        return kernel.simulate(*args) if self.is_simulated else kernel(*args)

    def run_arrays(self, kernel, *args):
        """The same for NumPy's arrays."""
        if not self.is_launched:
            return self.run(kernel, *args)
        result = self.run(
            kernel, *(_as_tensor(x) if isinstance(x, np.ndarray) else x for x in args)
        )
        if isinstance(result, list | tuple):
            return type(result)(map(_as_array, result))
        return result if result is None else _as_array(result)

    def run(self, kernel, *args):
        if self.takes_host_arrays:
            return kernel(*args)
        if self.is_simulated:
            return kernel.simulate(*args)
        # Tensors in one storage stay in one, so they overlap on the GPU as they do here.
        tensors = [arg for arg in args if isinstance(arg, torch.Tensor) and arg.is_cpu]
        owners = {tensor.untyped_storage(): tensor for tensor in tensors}
        storages = {storage: _bytes_on_gpu(tensor) for storage, tensor in owners.items()}
        moved = {id(each): _to_gpu(each, storages[each.untyped_storage()]) for each in tensors}
        result = kernel(*(moved.get(id(arg), arg) for arg in args))
        for storage, copy in storages.items():
            storage.copy_(copy.untyped_storage())
        if isinstance(result, list | tuple):
            return type(result)(tensor.cpu() for tensor in result)
        return result if result is None else result.cpu()


def run_explicit(chip, func, *inputs, **options):
    """The last parameter, which must come out the same in every order, and then on a GPU."""
    kernel = tegula.compile(func, -1, target=chip, **options)
    first, *others = [kernel.simulate(*inputs, order=order) for order in ORDERS]
    # Only what the simulator has let pass may be launched, since a mistake would hang.
    for other in others + ([Target(chip).run(kernel, *inputs)] if can_launch(chip) else []):
        assert_equal(other, first)
    return first


def run_script(directory, text):
    """In a process of its own, for what may hang, or end the process or its CUDA context."""
    (directory / "script.py").write_text(text)
    command = [sys.executable, "script.py"]
    return subprocess.run(command, cwd=directory, capture_output=True, text=True, timeout=120)


def integers(*shape, dtype=torch.float32, bound=4):
    """Small whole numbers, whose sums and products every float type holds exactly."""
    return torch.randint(-bound, bound + 1, shape).to(dtype)


def assert_equal(actual, expected):
    torch.testing.assert_close(actual, expected.to(actual.dtype), rtol=0, atol=0, equal_nan=True)
