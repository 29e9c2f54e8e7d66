"""The native launcher repeats a call that it has seen. That must change nothing but its cost."""

import concurrent.futures
import math
import os
import struct
import weakref

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import tegula
import tegula.language as T
from kernels import matmul, rotation
from tegula._drivers import cuda_driver
from tegula._launch import gpu, shortcuts
from tegula.ops import _launch
from tegula.ops._replay import Replayer


def compiled(cuda, func, out_idx=None):
    kernel = tegula.compile(func, out_idx, target="sm_90a")
    cuda.log_parameters_of(kernel._program.compiled.launches[0])
    return kernel


def repeated(cuda, kernel, *args):
    """The launches of a call that Python does not see, which must be those that it would make."""
    cuda.launches()
    checks = cuda.checks
    kernel(*args)
    assert cuda.checks == checks
    actual = cuda.launches()
    kernel._call_in_full(args)
    assert actual == cuda.launches() != []
    return actual


def scale(kind="float32", element="float32"):
    n = T.dynamic("n")

    @T.prim_func
    def scale(A: T.Tensor(n, element), factor: T.dtype(kind)):
        with T.Kernel(n, threads=32) as block:
            A[block] *= T.cast(factor, element)

    return scale


def operands():
    return [torch.empty(128, 128, dtype=torch.float16) for _ in range(3)]


def product(cuda, out_idx=None):
    return compiled(cuda, matmul(128, 128, 128, out_dtype="float16"), out_idx)


def address_in(parameter):
    return int.from_bytes(parameter[:8], "little")


def test_tensor_maps_take_new_addresses_on_the_current_stream(cuda):
    kernel, first, second = product(cuda), operands(), operands()
    kernel(*first)
    for cuda.stream, tensors in [
        (2**40, second),
        (7, first[::-1]),
        (0, [first[0], first[0], second[0]]),
    ]:
        ((_, stream, *maps),) = repeated(cuda, kernel, *tensors)
        assert (stream, list(map(len, maps))) == (cuda.stream, [128] * 3)
        assert sorted(map(address_in, maps)) == sorted(x.data_ptr() for x in tensors)


def test_each_call_gives_a_new_output(cuda):
    kernel, (a, b, _) = product(cuda, -1), operands()
    outputs = [kernel(a, b) for _ in range(3)]
    assert cuda.checks == 1
    for output, launch in zip(outputs, cuda.launches(), strict=True):
        assert (output.shape, output.stride(), output.dtype) == ((128, 128), (128, 1), a.dtype)
        assert output.data_ptr() in map(address_in, launch[2:])
    assert len({output.data_ptr() for output in outputs}) == 3
    with torch.inference_mode():
        assert kernel(a, b).is_inference()


def test_several_outputs_keep_their_order_and_their_container(cuda):
    @T.prim_func
    def listed(A: T.Tensor(8), B: T.Tensor(4), C: T.Tensor(2)):
        with T.Kernel(1):
            B[0] = C[0] = A[0]

    @tegula.jit(target="sm_90a")
    def returned(A: T.Tensor(8)):
        B, C = T.empty(4), T.empty(2)
        with T.Kernel(1):
            B[0] = C[0] = A[0]
        return C, B

    for kernel, container in [(compiled(cuda, listed, [2, 1]), list), (returned, tuple)]:
        cuda.checks = 0
        for _ in range(2):
            results = kernel(torch.empty(8))
            assert (type(results), list(map(len, results))) == (container, [2, 4])
        assert cuda.checks == 1


def test_a_cooperative_launch_clears_no_counter_since_the_driver_has_one(cuda, dirty):
    kernel, a, b = compiled(cuda, rotation()), torch.empty(4, 32), torch.empty(4, 32)
    kernel(a, b)
    kernel(b, a)
    _, (extents, _, *parameters) = cuda.launches()
    assert (cuda.checks, extents[:14]) == (1, "cooperative:4,")
    assert len(dirty) == 2 and all(each.all() for each in dirty)
    passed = set(map(address_in, parameters))
    assert {a.data_ptr(), b.data_ptr()} <= passed
    assert sum(each.data_ptr() in passed for each in dirty) == 1


def test_a_kernel_that_awaits_its_predecessor_is_launched_to_start_early(cuda):
    @T.prim_func
    def main(A: T.Tensor((4, 32)), B: T.Tensor((4, 32))):
        with T.Kernel(4, threads=32) as row:
            T.pdl_sync()
            T.copy(A[row, :], B[row, :])

    kernel, a, b = compiled(cuda, main), torch.empty(4, 32), torch.empty(4, 32)
    kernel(a, b)
    kernel(a, b)
    first, repeated = cuda.launches()
    assert (cuda.checks, first[0]) == (1, "early:4,1,1,32,1,1,0")
    assert repeated == first


def test_an_allocation_that_lands_elsewhere_is_left_to_python(cuda, monkeypatch):
    def shifted(shape, strides, dtype):
        return torch.empty(math.prod(shape) + 1, dtype=dtype)[1:].view(shape)

    monkeypatch.setattr(torch._C._dynamo.guards, "_empty_strided_cpu", shifted)
    kernel = product(cuda, -1)
    assert [kernel(*operands()[:2]).data_ptr() % 16 for _ in range(2)] == [0, 0]
    assert cuda.checks == len(cuda.launches()) == 2


def test_modes_see_the_allocations_and_determinism_fills_them(cuda):
    class Watcher(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            seen.append(func.overloadpacket)
            return func(*args, **kwargs)

    kernel, (a, b, _), seen = product(cuda, -1), operands(), []
    kernel(a, b)
    with Watcher():
        kernel(a, b)
    assert torch.ops.aten.empty in seen
    torch._C._set_deterministic_algorithms(True)
    try:
        assert kernel(a, b).isnan().all()
    finally:
        torch._C._set_deterministic_algorithms(False)


class Subclass(torch.Tensor):
    pass


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda a: a.bfloat16(), TypeError, "takes float16"),
        (lambda a: a.view(torch.int16), TypeError, "takes float16"),
        (lambda a: a[:64], ValueError, "has shape"),
        (lambda a: a[None], ValueError, "has shape"),
        (lambda a: a.T, ValueError, "has strides"),
        (lambda a: a._neg_view(), TypeError, "plainly"),
        (lambda a: a.to_sparse(), TypeError, "plainly"),
        (lambda a: a.tolist(), TypeError, "takes a torch tensor"),
        (lambda a: None, TypeError, "is None, but the kernel uses"),
    ],
)
def test_a_wrong_tensor_is_still_refused(cuda, change, error, message):
    kernel, (a, b, c) = product(cuda), operands()
    kernel(a, b, c)
    with pytest.raises(error, match=message):
        kernel(a, change(b), c)
    with pytest.raises(TypeError, match="takes 3 arguments"):
        kernel(a, b)
    assert len(cuda.launches()) == 1


def test_what_python_must_judge_reaches_it(cuda):
    kernel, a = compiled(cuda, scale()), torch.empty(4)
    kernel(a, 1.0)
    with torch.no_grad():
        repeated(cuda, kernel, torch.nn.Parameter(a), 1.0)
    unusual = [(a.as_subclass(Subclass), 1.0), (a.numpy(), 1.0), (a, np.float64(1)), (a, 2**64)]
    for args in [*unusual, *unusual, (a.to("meta"), 1.0)]:
        checks = cuda.checks
        kernel(*args)
        assert cuda.checks == checks + 1


def test_narrow_integers_are_not_taken_for_bytes(cuda):
    kernel, a = compiled(cuda, scale("uint8", "uint8")), torch.empty(4, dtype=torch.uint8)
    kernel(a, 1)
    repeated(cuda, kernel, a, 2)
    with pytest.raises(TypeError, match=r"takes uint8, but got torch\.uint4"):
        kernel(a.view(torch.uint4), 1)


def test_a_misaligned_tensor_gets_its_own_variant(cuda):
    kernel, (a, b, c) = product(cuda), operands()
    kernel(a, b, c)
    cuda.log_sizes([8])
    memory = torch.empty(128 * 128 + 16, dtype=torch.float16)
    kernel(memory[1:-15].view_as(a), b, c)
    assert (cuda.checks, len(kernel._launcher.loaded)) == (2, 2)
    repeated(cuda, kernel, memory[9:-7].view_as(a), b, c)
    crooked = torch.frombuffer(bytearray(2 * 128 * 128 + 1), dtype=torch.float16, offset=1)
    with pytest.raises(ValueError, match="not aligned"):
        kernel(crooked.view_as(a), b, c)


@pytest.mark.parametrize("kind", ["float32", "float64"])
def test_a_float_may_change_freely_and_keeps_its_bits(cuda, kind):
    kernel, a = compiled(cuda, scale(kind)), torch.empty(4)
    kernel(a, 0.0)
    values = (-0.0, math.nan, -math.nan, 0.1, 1e300, -math.inf, 1e-45, 3, True, 2**53 + 1)
    for value in values:
        ((_, _, *parameters),) = repeated(cuda, kernel, a, value)
        with np.errstate(over="ignore"):
            assert np.array(float(value)).astype(kind).tobytes().ljust(8, b"\0") in parameters


def test_a_narrow_float_is_recorded_by_its_bits(cuda):
    kernel, a = compiled(cuda, scale("float16")), torch.empty(4)
    for value in (0.0, -0.0, math.nan):
        kernel(a, value)
        ((_, _, *parameters),) = repeated(cuda, kernel, a, value)
        assert struct.pack("<e6x", value) in parameters


@pytest.mark.parametrize(
    ("kind", "lowest", "highest"),
    [("int8", -128, 127), ("uint32", 0, 2**32 - 1), ("int64", -(2**63), 2**63 - 1), ("bool", 0, 1)],
)
def test_an_integer_may_change_within_its_range(cuda, kind, lowest, highest):
    kernel, a = compiled(cuda, scale(kind)), torch.empty(4)
    kernel(a, 1)
    for value in (lowest, highest, True):
        repeated(cuda, kernel, a, value)
    for value in (lowest - 1, highest + 1):
        with pytest.raises(ValueError, match="cannot hold"):
            kernel(a, value)
    with pytest.raises(TypeError, match="not float"):
        kernel(a, 1.0)


def test_scalars_that_shape_a_launch_belong_to_its_key(cuda):
    @T.prim_func
    def main(A: T.Tensor(8), blocks: T.int32):
        with T.Kernel(blocks) as block:
            A[block] = blocks

    kernel, a = compiled(cuda, main), torch.empty(8)
    for blocks in (2, 0, 3, 0, 2):
        kernel(a, blocks)
    assert (cuda.checks, [x[0][0] for x in cuda.launches()]) == (3, ["2", "3", "2"])


def test_pointers_follow_their_tensors_and_their_numbers(cuda):
    @T.prim_func
    def main(source: T.ptr, n: T.int32, B: T.Tensor(1)):
        A = T.make_tensor(source, (n,), "float32")
        with T.Kernel(1):
            B[0] = A[n - 1]

    kernel, (a, other, b) = compiled(cuda, main), map(torch.empty, (8, 8, 1))
    kernel(a, 8, b)
    assert other.data_ptr() in map(address_in, repeated(cuda, kernel, other, 8, b)[0][2:])
    with pytest.raises(ValueError, match="has only bytes 0 to 32"):
        kernel(a, 9, b)
    for address in (4096, 8192, None):
        kernel(address, 8, b)
        assert (address or 0) in map(address_in, repeated(cuda, kernel, address, 8, b)[0][2:])


def test_another_context_is_left_to_python_and_stays_current(cuda):
    kernel, a = compiled(cuda, scale()), torch.empty(4)
    kernel(a, 1.0)
    cuda_driver.api().cuCtxPushCurrent(7)
    try:
        kernel(a, 1.0)
    finally:
        assert cuda_driver.api().cuCtxPopCurrent() == (0, 7)
    assert cuda.checks == len(cuda.launches()) == 2


def test_threads_share_a_recording_but_not_its_parameters(cuda):
    kernel, tensors = compiled(cuda, scale("int64")), [torch.empty(4) for _ in range(4)]
    kernel(tensors[0], tensors[0].data_ptr())

    def launch(tensor):
        with cuda_driver.on_device(0):
            for _ in range(500):
                kernel(tensor, tensor.data_ptr())

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(launch, tensors))
    launches = cuda.launches()
    assert (cuda.checks, len(launches)) == (1, 2001)
    for launch in launches:
        assert len(set(map(address_in, launch[2:])) - {4}) == 1


def test_the_drivers_error_is_raised_as_ever(cuda):
    kernel, a = compiled(cuda, scale()), torch.empty(4)
    kernel(a, 1.0)
    cuda.status.value = 700
    with pytest.raises(RuntimeError, match="ILLEGAL_ADDRESS; an earlier kernel faulted"):
        kernel(a, 1.0)
    assert (cuda.checks, len(cuda.launches())) == (1, 2)


@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_a_forked_child_repeats_nothing(cuda):
    kernel, a = compiled(cuda, scale()), torch.empty(4)
    kernel(a, 1.0)
    if (child := os.fork()) == 0:
        os._exit(kernel._table.repeat((a, 1.0)) is not NotImplemented)
    assert os.waitpid(child, 0)[1] == 0
    repeated(cuda, kernel, a, 1.0)


def test_unloading_forgets_the_recordings(cuda):
    kernel, a = compiled(cuda, scale()), torch.empty(4)
    for _ in range(2):
        kernel(a, 1.0)
        assert gpu._modules
        kernel._launcher.unload()
    assert cuda.checks == 2


def test_recordings_are_few_and_hold_no_tensor(cuda, monkeypatch):
    monkeypatch.setattr(shortcuts, "_MOST_RECORDINGS", 4)
    kernel = compiled(cuda, rotation(), -1)
    for rows in (1, 1, 2, 3, 4, 5, 1):
        a = torch.empty(rows, 32)
        references = weakref.ref(a), weakref.ref(kernel(a))
        del a
        assert [each() for each in references] == [None, None]
    assert cuda.checks == 6


def test_without_the_exchange_interface_python_makes_every_call(cuda, monkeypatch):
    monkeypatch.delattr(torch.Tensor, "__dlpack_c_exchange_api__")
    monkeypatch.setattr(shortcuts, "_can_read_tensors", shortcuts._can_read_tensors.__wrapped__)
    kernel = compiled(cuda, scale())
    for _ in range(2):
        kernel(torch.empty(4), 1.0)
    assert cuda.checks == len(cuda.launches()) == 2


def test_an_operation_is_repeated_with_its_views_and_its_options(cuda):
    double = tegula.compile(scale(), target="sm_90a")
    cuda.log_parameters_of(double._program.compiled.launches[0])

    def function(x, factor=1.0, *, fill=0):
        result = x.new_empty(2, 8).fill_(fill)
        _launch.launcher(double)(x[4:], factor)
        _launch.launcher(double)(result[1], factor)
        return result

    replayer = Replayer(function)
    for args, kwargs in [((), {}), ((2.0,), {}), ((), {"fill": 2}), ((), {"factor": 2})]:
        for _ in range(3):
            replayer((torch.empty(8), *args), kwargs)
        x = torch.empty(8)
        cuda.launches()
        result = replayer._shortcuts.repeat((x, *args, *kwargs.values(), tuple(kwargs)))
        assert (result == kwargs.get("fill", 0)).all()
        factor = struct.pack("<f4x", kwargs.get("factor", *args or [1.0]))
        for launch, view in zip(cuda.launches(), (x[4:], result[1]), strict=True):
            assert view.data_ptr() in map(address_in, launch[2:])
            assert factor in launch[2:]


def test_a_call_with_none_and_a_solved_size_is_repeated(cuda):
    n = T.dynamic("n")

    @T.prim_func
    def diff(Unused: T.Tensor(n), Offsets: T.Tensor(n + 1), Lengths: T.Tensor(n)):
        with T.Kernel(n, threads=32) as block:
            Lengths[block] = Offsets[block + 1] - Offsets[block]

    kernel = compiled(cuda, diff)
    for count in (8, 12):
        kernel(None, torch.empty(count + 1), torch.empty(count))
        repeated(cuda, kernel, None, torch.empty(count + 1), torch.empty(count))
    with pytest.raises(TypeError, match="'Offsets' is None"):
        kernel(None, None, torch.empty(8))


def test_a_repeated_call_zeroes_its_output(cuda):
    @tegula.jit
    def count(X: T.Tensor(64, "int32")):
        Counts = T.zeros(4096, "int32")
        with T.Kernel(64, threads=32) as block:
            Counts[X[block]] = 1
        return Counts

    # The stand-in for the driver runs nothing.
    kernel, x = compiled(cuda, count.get_tir()), torch.zeros(64, dtype=torch.int32)
    kernel(x).fill_(7)
    checks = cuda.checks
    assert not kernel(x).any() and cuda.checks == checks


def test_a_decorated_function_is_repeated_only_while_its_kernel_is_the_right_one(cuda):
    blocks = 2

    @tegula.jit(target="sm_90a")
    def fill(A, threads=32):
        n = T.const("n")
        A: T.Tensor(n)
        with T.Kernel(n * blocks, threads=threads) as block:
            A[block] = 1

    def launch(grid, threads):
        kernel = fill.compile(torch.empty(grid // blocks), threads)
        kernel(torch.empty(grid // blocks))
        return cuda.launches()[-1][:2]

    for blocks, n, *rest in [(2, 8), (2, 12), (2, 12, 64), (2, 12), (3, 12), (2, 12), (2, 8)]:
        for _ in range(4):
            fill(torch.empty(n), *rest)
        actual = [each[:2] for each in cuda.launches()]
        assert actual == 4 * [launch(n * blocks, *rest or [32])]
    assert fill._latest
    with pytest.raises(TypeError, match="float32"):
        fill(torch.empty(8, dtype=torch.int32))
