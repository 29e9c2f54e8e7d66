"""Checks the arguments of a call against a kernel's parameters, and makes its outputs."""

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from tegula._compiler import targets
from tegula._ir.dtypes import dtype
from tegula._ir.equations import names_in, sizes_of, solve
from tegula._ir.parameters import Parameter, Pointee, Scratch, ZeroedOutput, pointer
from tegula._ir.sizes import evaluate, span, stored_geometry, symbols_in
from tegula._launch import arrays, limits, overlap, pointers
from tegula._launch.accesses import Accesses
from tegula._launch.arrays import HOST, Array, unpacked
from tegula._launch.device_arrays import DeviceArray

_ALIGNMENT = 16
_PACKED_STORAGE = ("uint8", "int8", "float4_e2m1fn_x2")

Argument = Array | int | float


class Call(NamedTuple):
    #: One for each parameter in the IR.
    arguments: tuple[Argument, ...]
    outputs: list[Any]
    #: The positions of the tensors that keep the promise of `tile.aligned`.
    aligned: tuple[int, ...]
    device: int
    #: Held so that it lasts until the launch.
    scratch: Sequence[Any] = ()
    #: The positions of the tensors that were allocated uninitialised.
    undefined: Sequence[int] = ()
    #: The tensors that were passed to `T.ptr` parameters, whose arguments are their addresses.
    pointees: Mapping[int, Array] = {}
    #: The positions of the tensors that need `tile.aliased`.
    aliased: tuple[int, ...] = ()
    #: The pairs of arguments that would overlap at other addresses, if not at these.
    neighbours: Sequence[overlap.Neighbours] = ()
    #: The arguments as the kernel takes them, of which some may be stand-ins made for this call.
    inputs: Sequence[Any] = ()
    #: The tensors behind the last arguments, which are the compiler's, and whether each is cleared.
    workspaces: Sequence[tuple[Any, bool]] = ()


class _Checked(NamedTuple):
    """What follows from the shapes and scalars of a call, whatever its addresses."""

    sizes: dict[str, Any]
    #: The stored shapes of the outputs and the scratch, by position.
    shapes: dict[int, tuple[int, ...]]
    #: What `T.make_tensor` makes of the pointers, but for the addresses.
    pointees: dict[int, Array]
    #: The positions of the tensors whose pitches are aligned.
    aligned: list[int]
    device: int | None
    #: The memory behind the tensors and pointers that the kernel uses, but for the addresses.
    regions: dict[int, Array]
    neighbours: list[overlap.Neighbours]
    #: What stands in for the tensors that were passed as None.
    absent: dict[int, Array]


def _scalar(parameter: Parameter, value: Any) -> int | float:
    kind = parameter.dtype
    if "numpy" in sys.modules and isinstance(value, sys.modules["numpy"].generic):
        value = value.item()
    if not isinstance(value, int | float if kind.kind == "float" else int):
        raise TypeError(
            f"parameter '{parameter.name}' takes a Python or NumPy scalar of type {kind}, not "
            f"{type(value).__name__}"
        )
    if kind.kind == "float":
        return kind._nearest(value)
    if not kind._holds(int(value)):
        raise ValueError(f"parameter '{parameter.name}' is {kind}, which cannot hold {value}")
    return int(value)


def _check_dtype(parameter: Parameter, array: Array) -> None:
    accepted: Sequence[str] = (parameter.dtype._lane,)
    if parameter.dtype.bits == 4:
        accepted = _PACKED_STORAGE
    elif parameter.dtype is pointer:
        accepted = ("int64", "uint64")
    if str(array.dtype).removeprefix("torch.") not in accepted:
        raise TypeError(
            f"parameter '{parameter.name}' takes {' or '.join(accepted)}, but got {array.dtype}"
        )


def _solve_sizes(
    tensors: Sequence[tuple[Parameter, Array | None]], sizes: dict[str, Any]
) -> dict[str, str]:
    """Gives the name of the tensor that fixed each size."""
    for parameter, array in tensors:
        if array is None:
            continue
        _check_dtype(parameter, array)
        if len(array.shape) != len(parameter.shape or ()):
            raise ValueError(
                f"parameter '{parameter.name}' has shape {parameter.shape}, but got "
                f"{tuple(array.shape)}"
            )
    origins = solve([(x, array and unpacked(array, x._packing)) for x, array in tensors], sizes)
    for symbol in symbols_in([size for each, _ in tensors for size in sizes_of(each)]):
        if symbol.name in origins and not symbol.dtype._holds(actual := sizes[symbol.name]):
            raise ValueError(
                f"parameter '{origins[symbol.name]}' makes '{symbol.name}' {actual}, too much for "
                f"{symbol.dtype}; declare it with T.dynamic(name, 'int64')"
            )
    return origins


def _origins_of(
    declared: Sequence[Any], sizes: Mapping[str, Any], origins: Mapping[str, str]
) -> str:
    """The end of a message, which says where these sizes come from."""
    names = sorted(names_in(declared))
    causes = [f"'{origins.get(name, name)}' makes {name} = {sizes[name]}" for name in names]
    return "; " * bool(causes) + ", ".join(causes)


def _stand_in(parameter: Parameter, sizes: dict[str, Any]) -> Array:
    """For a tensor that was passed as None. The kernel may still read its sizes."""
    return Array(0, *stored_geometry(parameter, sizes), arrays.one_byte().dtype, HOST)


def _check_geometry(
    parameter: Parameter, array: Array, sizes: dict[str, Any], origins: Mapping[str, str]
) -> None:
    name = parameter.name
    shape, strides = stored_geometry(parameter, sizes)
    if tuple(array.shape) != shape:
        declared = "" if str(shape) == str(parameter.shape) else f"{parameter.shape} = "
        unit = (
            " in bytes" if parameter.dtype.bits == 4 else " in lanes" * (parameter.dtype.lanes > 1)
        )
        raise ValueError(
            f"parameter '{name}' has shape {declared}{shape}{unit}, but got {tuple(array.shape)}"
            + _origins_of(parameter.shape or (), sizes, origins)
        )
    advice = "; pass a contiguous tensor" * (parameter.strides is None)
    differs = any(n > 1 and a != b for n, a, b in zip(shape, strides, array.strides, strict=True))
    if differs and 0 not in shape:
        raise ValueError(
            f"parameter '{name}' has strides {strides}, but got {array.strides}{advice}"
            + _origins_of(parameter.strides or (), sizes, origins)
        )


def _has_aligned_pitches(parameter: Parameter, sizes: dict[str, Any]) -> bool:
    """An empty tensor counts as unaligned, because no tensor map can describe it."""
    if parameter.shape is None:
        return False
    if any(evaluate(size, sizes, parameter.name) == 0 for size in parameter.shape):
        return False
    pitches = parameter.strides[:-1] if parameter.strides else parameter.shape[1:][-1:]
    return _are_aligned(pitches, parameter, sizes)


def _is_too_long_to_map(parameter: Parameter, sizes: dict[str, Any]) -> bool:
    """The compiler judges static sizes for itself."""
    return any(
        evaluate(size, sizes, parameter.name) > limits.LARGEST_MAPPED_SIZE
        for size in parameter.shape or ()
        if not isinstance(size, int)
    )


def _may_count_as_aligned(parameter: Parameter, sizes: dict[str, Any]) -> bool:
    """For a tensor that was passed as None, and should not need a variant of its own.

    The promise says something of its sizes, which other tensors may share. Zero is aligned.
    """
    pitches = (*(parameter.strides or ())[:-1], *(parameter.shape or ())[1:][-1:])
    return _are_aligned(
        [n for n in pitches if evaluate(n, sizes, parameter.name)], parameter, sizes
    )


def _are_aligned(lengths: Sequence[Any], parameter: Parameter, sizes: dict[str, Any]) -> bool:
    """The compiler judges static lengths for itself."""
    actual = [evaluate(n, sizes, parameter.name) for n in lengths if not isinstance(n, int)]
    return all(n > 0 and n * parameter.dtype._width % (8 * _ALIGNMENT) == 0 for n in actual)


def _suits_buffer_loads(parameter: Parameter, sizes: dict[str, Any], span_limit: int) -> bool:
    """They have short offsets, and cannot read part of a vector at the end of a row."""
    row = (parameter.shape or ())[1:][-1:]
    return span(parameter, sizes) < span_limit and _are_aligned(row, parameter, sizes)


def _check_elements_aligned(parameters: Sequence[Parameter], arguments: Sequence[Any]) -> None:
    """A misaligned access would end the CUDA context."""
    for parameter, array in zip(parameters, arguments, strict=True):
        if (
            isinstance(array, Array)
            and array.address % parameter.dtype._lane.bytes
            and all(array.shape)
        ):
            raise ValueError(
                f"the elements of the tensor for '{parameter.name}' are not aligned; pass a copy"
            )


def _address_of(argument: Any) -> int:
    return argument.address if isinstance(argument, Array) else argument


class Binder:
    def __init__(
        self,
        parameters: Sequence[Parameter],
        inputs: Sequence[int],
        outputs: Sequence[int],
        span_limit: int | None,
        has_tensor_maps: Callable[[], bool],
        takes_device_arrays: bool = False,
    ) -> None:
        """`span_limit` is for chips with buffer loads, on which `tile.aligned` promises more."""
        self._span_limit, self._has_tensor_maps = span_limit, has_tensor_maps
        self._takes_device_arrays = takes_device_arrays
        self.parameters, self.inputs, self.outputs = parameters, inputs, outputs
        self._scratch = {n: p for n, p in enumerate(parameters) if isinstance(p, Scratch)}
        self._pointees = {n: p for n, p in enumerate(parameters) if isinstance(p, Pointee)}
        self._zeroed = {n for n in outputs if isinstance(parameters[n], ZeroedOutput)}
        self._zeroed |= {n for n, each in self._scratch.items() if each.is_zeroed}
        self._undefined = tuple(n for n in (*outputs, *self._scratch) if n not in self._zeroed)
        self._tensor_count = sum(each.shape is not None for each in parameters)
        self._checked: dict[tuple[Any, ...], _Checked] = {}

    def _check(
        self, given: dict[int, Any], passed: dict[int, Array], on_gpu: bool, accesses: Accesses
    ) -> _Checked:
        """`passed` has the tensors behind the pointers."""
        parameters = self.parameters
        sizes: dict[str, Any] = {}
        tensors: list[tuple[Parameter, Array | None]] = []
        for position, argument in given.items():
            if argument is None and position in accesses.used:
                raise TypeError(
                    f"parameter '{parameters[position].name}' is None, but the kernel uses that "
                    "tensor; pass one, or put its uses under a static `if`"
                )
            if parameters[position].shape is not None:
                tensors.append((parameters[position], argument))
            elif not parameters[position]._is_pointer:
                sizes[parameters[position].name] = argument
        origins = _solve_sizes(tensors, sizes)
        absent = {n: _stand_in(parameters[n], sizes) for n, x in given.items() if x is None}
        device = None
        for parameter, tensor in tensors:
            if tensor is not None:
                _check_geometry(parameter, tensor, sizes, origins)
                device = _check_device(parameter.name, tensor.device, device, on_gpu)
        for position, array in passed.items():
            device = _check_device(parameters[position].name, array.device, device, on_gpu)
        shapes = {}
        for position in (*self.outputs, *self._scratch, *self._pointees):
            shapes[position] = shape = stored_geometry(parameters[position], sizes)[0]
            if any(size < 0 for size in shape):
                kind = "output" if position in self.outputs else "tensor"
                raise ValueError(
                    f"the {kind} '{parameters[position].name}' would have the shape {shape}"
                )
        for parameter in parameters:
            for condition in parameter._conditions:
                condition.check(sizes)
        pointees = {
            position: pointers.outline(
                each, sizes, parameters[each.pointer_position], passed.get(each.pointer_position)
            )
            for position, each in self._pointees.items()
        }
        aligned = [
            n
            for n, each in enumerate(parameters)
            if (_may_count_as_aligned if n in absent else _has_aligned_pitches)(each, sizes)
        ]
        too_long = [n for n in aligned if _is_too_long_to_map(parameters[n], sizes)]
        if too_long and self._has_tensor_maps():
            aligned = [n for n in aligned if n not in too_long]
        if limit := self._span_limit:
            aligned = [
                n
                for n in aligned
                if n in absent or _suits_buffer_loads(parameters[n], sizes, limit)
            ]
        # Of a pointer that comes as a number, only the first byte is known.
        regions = {
            position: each._replace(address=0) if isinstance(each, Array) else arrays.one_byte()
            for position, each in (given | passed | pointees).items()
            if position in accesses.used
        }
        # What is made of one pointer is traced as aliased.
        owners = {n: each.pointer_position for n, each in self._pointees.items()}
        neighbours = [
            pair
            for pair in overlap.neighbours_among(regions, accesses.written)
            if owners.get(pair.first, pair.first) != owners.get(pair.second, pair.second)
        ]
        return _Checked(sizes, shapes, pointees, aligned, device, regions, neighbours, absent)

    def _describe(self, value: Any, name: str) -> Array:
        array = arrays.describe(value, name)
        is_welcome = self._takes_device_arrays and isinstance(value, DeviceArray)
        return array._replace(device=HOST) if is_welcome else array

    def _aliased(self, checked: _Checked, arguments: Sequence[Argument]) -> tuple[int, ...]:
        found = set()
        for first, second, low, high in checked.neighbours:
            start, other = _address_of(arguments[first]), _address_of(arguments[second])
            if low < start - other < high and start and other:
                regions = checked.regions[first], checked.regions[second]
                if overlap.share_bytes(*regions, start - other):
                    found |= {first, second}
        # A tensor at a computed address may always overlap those that are marked.
        return tuple([n for n in sorted(found) if self.parameters[n].shape is not None])

    def bind(
        self,
        values: Sequence[Any],
        on_gpu: bool,
        default_device: Callable[[], int],
        accesses: Accesses,
    ) -> Call:
        parameters = self.parameters
        if len(values) != len(self.inputs):
            names = ", ".join(parameters[position].name for position in self.inputs)
            count = f"{len(self.inputs)} argument{'s' * (len(self.inputs) != 1)}"
            raise TypeError(f"the kernel takes {count} ({names}), not {len(values)}")
        values = list(values)
        given: dict[int, Any] = {}
        passed: dict[int, Array] = {}
        key: list[Any] = [on_gpu]
        for number, position in enumerate(self.inputs):
            parameter, is_written = parameters[position], number in accesses.written_inputs
            value = values[number] = arrays.with_memory(values[number], parameter.name, is_written)
            if parameter.shape is not None and value is None:
                given[position] = None
                key.append(None)
            elif parameter.shape is not None:
                given[position] = array = self._describe(value, parameter.name)
                key.append(array[1:])
            elif not parameter._is_pointer:
                given[position] = scalar = _scalar(parameter, value)
                key.append(isinstance(scalar, int) and scalar)
            elif arrays.is_torch(value) or arrays.is_numpy(value):
                passed[position] = array = arrays.describe(value, parameter.name)
                given[position] = array.address
                key.append(array[1:])
            else:
                given[position] = pointers.address_of(parameter, value)
                key.append(None)
        checked = self._checked.get(tuple(key))
        if checked is None:
            if len(self._checked) > 1024:
                self._checked.clear()
            checked = self._checked[tuple(key)] = self._check(given, passed, on_gpu, accesses)

        given |= checked.absent
        device = default_device() if checked.device is None else checked.device
        as_numpy = device == HOST and any(map(arrays.is_numpy, values))
        is_resident = self._takes_device_arrays and any(isinstance(x, DeviceArray) for x in values)

        def allocate(shape: tuple[int, ...], kind: dtype, is_zeroed: bool) -> Any:
            if is_resident:
                return DeviceArray(shape, arrays.numpy_storage(kind))
            return arrays.allocate(shape, kind, device, as_numpy, is_zeroed)

        outputs, scratch = [], []
        for position in self.outputs:
            shape, kind = checked.shapes[position], parameters[position].dtype
            outputs.append(allocate(shape, kind, is_zeroed=position in self._zeroed))
            given[position] = self._describe(outputs[-1], "")
        for position, each in self._scratch.items():
            is_zeroed = accesses.needs_zeros(position, each)
            scratch.append(allocate(checked.shapes[position], each.dtype, is_zeroed))
            given[position] = self._describe(scratch[-1], "")
        for position, pointee in self._pointees.items():
            address = given[pointee.pointer_position]
            given[position] = pointers.place(pointee, checked.pointees[position], address, device)
        sizes = checked.sizes
        arguments = tuple(
            [given[n] if n in given else sizes[x.name] for n, x in enumerate(parameters)]
        )
        # No tensor map can describe a tensor at null.
        aligned = tuple(
            [
                n
                for n in checked.aligned
                if (start := given[n].address) % _ALIGNMENT == 0 and (start or n in checked.absent)
            ]
        )
        if len(aligned) != self._tensor_count:
            _check_elements_aligned(parameters, arguments)
        aliased, undefined = self._aliased(checked, arguments), self._undefined
        return Call(
            arguments,
            outputs,
            aligned,
            device,
            scratch,
            undefined,
            passed,
            aliased,
            checked.neighbours,
            values,
        )


def _check_device(name: str, actual: int | str, earlier: int | None, on_gpu: bool) -> int:
    def title(device: int | str) -> str:
        return (
            device if isinstance(device, str) else "the CPU" if device == HOST else f"cuda:{device}"
        )

    if isinstance(actual, str) or (actual != HOST) != on_gpu:
        advice = "move it to a GPU, or use target='cpu'" if on_gpu else "move it to the CPU"
        if not on_gpu and isinstance(actual, int) and (reason := targets.why_unsupported(actual)):
            advice = f"{advice}. {reason}"
        raise ValueError(f"parameter '{name}' is on {title(actual)}; {advice}")
    if earlier not in (None, actual):
        raise ValueError(
            f"parameter '{name}' is on {title(actual)}, and the others on {title(earlier)}"
        )
    return actual
