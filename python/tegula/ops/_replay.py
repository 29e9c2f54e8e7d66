"""Repeats a call of an operation without its checks, its choices and its views.

Those cost several times as much as a launch, and follow from the shapes, strides, alignments and
options alone. So a call that comes back is recorded, as allocations and as launches at offsets from
them and from the inputs. One in which torch itself computes or reads anything is never replayed.
On a GPU, the native launcher then takes the recording over.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tegula._launch.arrays import Array, holds_its_elements
from tegula._launch.gpu import GpuProgram
from tegula._launch.launcher import Loaded
from tegula._launch.shortcuts import Allocation, Shortcuts, Source, Step
from tegula._runtime.kernel import JITKernel
from tegula.ops import _launch
from tegula.ops._operands import ALIGNMENT

_aten = torch.ops.aten
_ALLOCATIONS = (_aten.empty, _aten.empty_like, _aten.new_empty)
_ZEROS = (_aten.zeros, _aten.zeros_like, _aten.new_zeros)
_MOST_CALLS = 1024


class _Allocation(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    #: What each element starts as, if anything.
    fill: float | None = None


class _Place(NamedTuple):
    """Where a tensor that a kernel takes lies."""

    #: Among the kernel's arguments.
    position: int
    buffer: int
    #: In bytes, from the start of the buffer.
    offset: int
    #: The fields of its `Array` after the address.
    geometry: tuple[Any, ...]


class _Launch(NamedTuple):
    program: Loaded
    arguments: tuple[Any, ...]
    places: list[_Place]


class _Recording(NamedTuple):
    """The buffers are the inputs and then the allocations."""

    device: torch.device
    allocations: list[_Allocation]
    launches: list[_Launch]
    #: The positions of the allocations that are returned.
    results: list[int]

    def __call__(self, addresses: list[int], shortcuts: Shortcuts, flat: tuple[Any, ...]) -> Any:
        made, steps = [], []
        for shape, strides, dtype, fill in self.allocations:
            tensor = torch.empty_strided(shape, strides, dtype=dtype, device=self.device)
            made.append(tensor if fill is None else tensor.fill_(fill))
            addresses.append(tensor.data_ptr())
        for program, recorded, places in self.launches:
            arguments = list(recorded)
            for position, buffer, offset, geometry in places:
                arguments[position] = tuple.__new__(Array, (addresses[buffer] + offset, *geometry))
            if isinstance(program, GpuProgram):
                sources = {each.position: Source(each.buffer, each.offset) for each in places}
                steps.append(Step(program, program.launch(arguments), sources))
            else:
                program.launch(arguments)
        results = self.results
        # The launcher's key does not tell the two modes apart.
        if steps and not torch.are_deterministic_algorithms_enabled() and shortcuts.lacks(flat):
            fills = [each.fill for each in self.allocations]
            shortcuts.record(flat, steps, list(map(Allocation, made, fills)), results, True)
        return made[results[0]] if len(results) == 1 else tuple(made[n] for n in results)


def _is_view(result: Any, args: Sequence[Any]) -> bool:
    pair = result, *args[:1]
    return sum(map(torch.is_tensor, pair)) == 2 and torch._C._is_alias_of(*pair)


class _Recorder(TorchDispatchMode):
    def __init__(self, inputs: list[torch.Tensor]) -> None:
        super().__init__()
        self._inputs = len(inputs)
        self._buffers = list(inputs)
        #: By identity, the buffer of each tensor. The tensor is held so that no other takes its id.
        self._seen = {id(tensor): (number, tensor) for number, tensor in enumerate(inputs)}
        self._fills: dict[int, float] = {}
        self._launches: list[_Launch] = []
        self._is_complete = True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Or the first recording would spend seconds importing it."""
        return False

    def __enter__(self) -> None:
        """Unlike the base class, this sets none of the flags that all threads share."""
        torch._C._push_on_torch_dispatch_stack(self)

    def __exit__(self, *_: object) -> None:
        torch._C._pop_torch_dispatch_stack(None)

    def _buffer_of(self, tensor: torch.Tensor) -> int | None:
        return self._seen[id(tensor)][0] if id(tensor) in self._seen and tensor.numel() else None

    def _whole_allocation(self, tensor: torch.Tensor) -> int | None:
        """The allocation that the tensor covers, in whatever shape."""
        number = self._buffer_of(tensor)
        if number is None or number < self._inputs:
            return None
        buffer = self._buffers[number]
        is_whole = (tensor.dtype, tensor.numel()) == (buffer.dtype, buffer.numel())
        return number if is_whole and 0 not in tensor.stride() else None

    def _is_unused(self, number: int) -> bool:
        return all(number != place.buffer for each in self._launches for place in each.places)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        number = None
        if func.overloadpacket in _ALLOCATIONS + _ZEROS:
            number = len(self._buffers)
            self._buffers.append(result)
            if func.overloadpacket in _ZEROS:
                self._fills[number] = 0
        elif func in (_aten.zero_.default, _aten.fill_.Scalar):
            if (whole := self._whole_allocation(result)) is not None and self._is_unused(whole):
                number, self._fills[whole] = whole, args[1] if len(args) > 1 else 0
        elif not func._schema.is_mutable and _is_view(result, args):
            number = self._buffer_of(args[0])
        if number is None:
            self._is_complete = False
        else:
            self._seen[id(result)] = number, result
        return result

    def launch(self, kernel: JITKernel, *args: Any) -> None:
        tensors = list(filter(torch.is_tensor, args))
        numbers = [number for number in map(self._buffer_of, tensors) if number is not None]
        arrays = sum(each.shape is not None for each in kernel._program.func._parameters)
        # A kernel with more arrays than it is given makes scratch of its own.
        if kernel._program.request.is_simulated or len(numbers) != arrays:
            self._is_complete = False
            kernel(*args)
            return
        program, call = kernel._launcher.bind(args)
        program.launch(call.arguments)
        numbers += [self._seen[id(tensor)][0] for tensor, _ in call.workspaces]
        given = [(n, each) for n, each in enumerate(call.arguments) if isinstance(each, Array)]
        places = [
            _Place(position, number, array.address - self._buffers[number].data_ptr(), array[1:])
            for (position, array), number in zip(given, numbers, strict=True)
        ]
        self._launches.append(_Launch(program, call.arguments, places))

    def finish(self, result: Any) -> _Recording | None:
        layouts, results = list(self._buffers), []
        for tensor in result if isinstance(result, tuple) else [result]:
            if (number := self._whole_allocation(tensor)) is None:
                return None
            layouts[number] = tensor
            results.append(number - self._inputs)
        allocations = [
            _Allocation(tuple(each.shape), each.stride(), each.dtype, self._fills.get(number))
            for number, each in enumerate(layouts[self._inputs :], self._inputs)
        ]
        recording = _Recording(layouts[0].device, allocations, self._launches, results)
        return recording if self._is_complete else None


def _flattened(args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    return (*args, *kwargs.values(), tuple(kwargs))


def _describe(args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Hashable, list[int]]:
    """All that a recording depends on, or nothing if there can be none, and the addresses."""
    parts: list[Any] = [torch.are_deterministic_algorithms_enabled(), *kwargs]
    addresses = []
    for x in (*args, *kwargs.values()):
        if not isinstance(x, torch.Tensor):
            # Unlike the value, this tells 1 from 1.0 and True.
            parts.append(x if x is None else repr(x))
        elif holds_its_elements(x):
            addresses.append(address := x.data_ptr())
            parts += x.shape, x.stride(), x.dtype, x.device, address % ALIGNMENT
        else:
            return (), []
    return tuple(parts), addresses


class Replayer:
    """Calls a function of tensors and options that returns new tensors."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._seen_once: set[Hashable] = set()
        self._recordings: dict[Hashable, _Recording | None] = {}
        self._shortcuts = Shortcuts()

    def repeat(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Gives NotImplemented unless the native launcher knows the call."""
        if not _launch.launches_directly():
            return NotImplemented
        return self._shortcuts.repeat(_flattened(args, kwargs))

    def __call__(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if (result := self.repeat(args, kwargs)) is not NotImplemented:
            return result
        key, addresses = _describe(args, kwargs) if _launch.launches_directly() else ((), [])
        if recording := self._recordings.get(key):
            return recording(addresses, self._shortcuts, _flattened(args, kwargs))
        # Autograd would forbid writing to a result that it knew for a view.
        with torch._C._AutoDispatchBelowADInplaceOrView():
            if key and key in self._seen_once and key not in self._recordings:
                result, self._recordings[key] = self._record(args, kwargs)
                return result
            result = self._function(*args, **kwargs)
        if len(self._seen_once) > _MOST_CALLS:
            self._seen_once.clear()
            self._recordings.clear()
        self._seen_once.add(key)
        return result

    def _record(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Any, _Recording | None]:
        # One tensor may be two arguments now, and not the next time.
        values = [x.detach() if torch.is_tensor(x) else x for x in (*args, *kwargs.values())]
        inputs = list(filter(torch.is_tensor, values))
        named = dict(zip(kwargs, values[len(args) :], strict=True))
        recorder = _Recorder(inputs)
        with _launch.intercepted(recorder.launch), recorder:
            result = self._function(*values[: len(args)], **named)
        return result, recorder.finish(result)
