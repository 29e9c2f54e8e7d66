"""Decides who computes a part of the graph, by timing both, and says why."""

import collections
import sys
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import Node
from torch.utils._python_dispatch import _disable_current_modes

from tegula._errors import CompileError
from tegula._inductor.nodes import NotUnderstood, example, value_of
from tegula.ops._launch import chip_of

_ROUNDS = 7
#: Larger than any L2, and long enough to clear that the host has queued the next launch by then.
_FLUSH_BYTES = 2**28
#: The least that one more kernel costs, in seconds.
_SHORTEST_KERNEL = 2e-6


class Settings(NamedTuple):
    force: bool = False
    explain: bool = False


class Traffic(NamedTuple):
    """Kernels that only move memory, and their bytes."""

    kernels: int
    size: int


class Contest(NamedTuple):
    """Two functions of the same tensors. Inductor would add its own kernels to `theirs`."""

    #: With the tensors' layouts, this says all that the times depend on.
    key: Hashable
    inputs: Sequence[Node]
    ours: Callable[..., Any]
    theirs: Callable[..., Any]
    besides: Traffic = Traffic(0, 0)


class _Layout(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device

    @staticmethod
    def of(node: Node) -> "_Layout":
        x = value_of(node)
        return _Layout(
            tuple(map(example, x.shape)), tuple(map(example, x.stride())), x.dtype, x.device
        )

    def sample(self, generator: torch.Generator) -> torch.Tensor:
        """Floats are random, as the chip's clock depends on their bits. A mask hides nothing."""
        shape, strides, dtype, device = self
        span = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
        flat = torch.ones(span, dtype=dtype, device=device)
        if dtype.is_floating_point:
            flat.normal_(generator=generator)
        return flat.as_strided(shape, strides)


_times: dict[Hashable, tuple[float, float]] = {}


def _time(contest: Contest, layouts: Sequence[_Layout]) -> tuple[float, float]:
    """The seconds of ours and of theirs."""
    device = layouts[0].device
    generator = torch.Generator(device).manual_seed(0)
    tensors = [layout.sample(generator) for layout in layouts]
    flush = torch.empty(_FLUSH_BYTES, dtype=torch.uint8, device=device)
    works = flush.zero_, lambda: contest.ours(*tensors), lambda: contest.theirs(*tensors)
    # The third call of ours is the first that is replayed.
    for work in works * 3:
        work()
    marks = []
    for work in works * _ROUNDS:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        # Reading leaves no lines in L2 that the work would have to write back.
        flush.zero_().view(torch.int64).amax()
        start.record()
        work()
        end.record()
        marks.append((start, end))
    torch.cuda.current_stream().synchronize()
    # Other processes on the GPU can only add to a time.
    seconds = [start.elapsed_time(end) / 1000 for start, end in marks]
    clearing, ours, theirs = (min(seconds[n :: len(works)]) for n in range(len(works)))
    kernels, size = contest.besides
    return ours, theirs + kernels * _SHORTEST_KERNEL + size / _FLUSH_BYTES * clearing


def _measured(contest: Contest) -> tuple[float, float]:
    layouts = tuple(map(_Layout.of, contest.inputs))
    key = contest.key, contest.besides, layouts
    if key not in _times:
        with (
            _disable_current_modes(),
            torch.no_grad(),
            torch._C._DisableAutocast(),
            torch.cuda.device(layouts[0].device),
        ):
            _times[key] = _time(contest, layouts)
    return _times[key]


class Chooser:
    """Makes the choices of one pass over one graph."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self.is_forced = settings, settings.force
        self._lines = collections.Counter[str]()

    def refusal(self, tensor: torch.Tensor) -> str | None:
        """Why nothing is taken on that tensor's device."""
        device = tensor.device
        if device.type not in ("cpu", "cuda"):
            return f"it runs on {device.type}"
        if device.type == "cuda":
            try:
                chip_of(tensor)
            except (CompileError, ValueError) as error:
                return str(error)
        if self.is_forced:
            return None
        if device.type == "cpu":
            return "it runs on the CPU, where torch's libraries are the faster"
        if torch.are_deterministic_algorithms_enabled():
            return "a choice by timing would not be deterministic"
        return None

    def leave(self, node: Node, what: str, reason: str) -> None:
        self._lines[f"{_line_of(node)}left {what}: {reason}"] += 1

    def take(self, node: Node, what: str, reason: str, replace: Callable[[], None]) -> None:
        line = _line_of(node)
        try:
            replace()
        except NotUnderstood as obstacle:
            self.leave(node, what, str(obstacle))
        else:
            self._lines[f"{line}took {what}: {reason}"] += 1

    def offer(
        self, node: Node, what: str, contest: Callable[[], Contest], replace: Callable[[], None]
    ) -> None:
        """Takes it if that is the faster."""
        if self.is_forced:
            self.take(node, what, "that is forced", replace)
            return
        try:
            ours, theirs = _measured(contest())
        except (CompileError, torch.OutOfMemoryError) as error:
            self.leave(node, what, f"its trial failed: {str(error).splitlines()[0]}")
            return
        reason = f"{1e6 * ours:.1f} µs against {1e6 * theirs:.1f}"
        if ours < theirs:
            self.take(node, what, reason, replace)
        else:
            self.leave(node, what, reason)

    def report(self) -> None:
        if self._settings.explain:
            for line, count in self._lines.items():
                print(f"tegula: {line}" + f" ({count} times)" * (count > 1), file=sys.stderr)


def _line_of(node: Node) -> str:
    """The innermost line of the model that the node comes from."""
    frames = [
        x.split('"')
        for x in (node.stack_trace or "").splitlines()
        if x.lstrip().startswith('File "')
    ]
    if not frames:
        return ""
    _, path, rest = frames[-1][:3]
    return f"{path.rpartition('/')[2]}:{rest.split(',')[1].split()[1]}: "
