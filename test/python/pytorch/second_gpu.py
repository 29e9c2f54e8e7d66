"""Calls operations on cuda:1 while cuda:0 is current, with a mock for the driver and for torch.

The tensors lie in the CPU's memory, and nothing runs. It prints what the driver was asked, as JSON.
"""

import contextlib
import json
import os

import torch
from cuda.bindings import driver as bindings

import tegula
import tegula.language as T
from tegula import ops
from tegula._drivers import cuda_driver

CAPABILITIES = [(9, 0), (8, 0)]
CONTEXTS, STREAMS = (100, 101), (200, 201)
OK = bindings.CUresult.CUDA_SUCCESS


class MockDriver:
    def __init__(self):
        self.contexts, self.launches = [CONTEXTS[0]], []

    def __getattr__(self, name):
        if name.startswith("CU"):
            return getattr(bindings, name)
        raise AttributeError(f"the mock driver has no {name}")

    def cuDriverGetVersion(self):
        return OK, 13000

    def cuDeviceGet(self, index):
        return OK, index

    def cuDeviceGetAttribute(self, attribute, device):
        if "COMPUTE_CAPABILITY" in attribute.name:
            return OK, CAPABILITIES[device]["MINOR" in attribute.name]
        return OK, 1 << 20

    def cuDevicePrimaryCtxRetain(self, device):
        return OK, CONTEXTS[device]

    def cuCtxGetCurrent(self):
        return OK, self.contexts[-1]

    def cuCtxPushCurrent(self, context):
        self.contexts.append(context)
        return (OK,)

    def cuCtxPopCurrent(self):
        return OK, self.contexts.pop()

    def cuModuleLoadData(self, image):
        return OK, self.contexts[-1]

    def cuModuleGetFunction(self, module, name):
        return OK, module

    def cuFuncSetAttribute(self, *_):
        return (OK,)

    def cuLaunchKernel(self, function, *configuration):
        *_, stream, _, _ = configuration
        self.launches.append((function, self.contexts[-1], stream))
        return (OK,)


def install():
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    mock, current = MockDriver(), [0]

    @contextlib.contextmanager
    def select(device):
        current.append(device)
        yield
        current.pop()

    cuda_driver._load, cuda_driver._library = lambda: mock, lambda: None
    torch.Tensor.is_cuda, torch.Tensor.is_cpu = True, False
    torch.Tensor.get_device = lambda _: 1
    torch._C._cuda_getCurrentRawStream = STREAMS.__getitem__
    torch.cuda.device, torch.cuda.current_device = select, lambda: current[-1]
    torch.cuda.is_initialized = lambda: True
    torch.cuda.get_device_capability = CAPABILITIES.__getitem__
    return mock


@tegula.jit
def clear(X: T.Tensor(32)):
    with T.Kernel(1, threads=32):
        for i in T.Parallel(32):
            X[i] = 0


def main():
    mock = install()
    calls = {
        "softmax": ops.softmax,
        "matmul": lambda x: ops.matmul(x.view(4, 8), x.view(8, 4)),
        "operator": torch.ops.tegula.softmax,
        "custom_op": tegula.custom_op("second::clear", clear, mutates_args=["X"]),
    }
    report = []
    for name, call in calls.items():
        # The third and the fourth are replays.
        for _ in range(4):
            mock.launches.clear()
            call(torch.empty(32))
            (launch,) = mock.launches
            report.append([name, *launch, *mock.contexts])
    print(json.dumps(report))


if __name__ == "__main__":
    main()
