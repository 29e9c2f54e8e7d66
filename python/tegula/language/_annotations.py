"""The `annotations` keyword of tile operations and loops, and other names for parameters."""

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ParamSpec, TypeVar

from tegula._support import spelling

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

#: Keys of TileLang's that are no option of ours, or not of every operation.
_TILELANG_KEYS = """
    cluster_mask coalesced_width disable_tma enable_fadd2 eviction_policy force_cp_async
    is_async_copy is_tcgen05 is_tma_copy is_wgmma leader_scope_threads memory_order nan_propagate
    no_implicit_async_commit_wait num_stages parallel_async_without_async_commit_wait
    parallel_loop_layout parallel_prefer_async pragma_unroll_explicit pragma_unroll_factor
    prefer_instruction sf_a_granularity_k sf_b_granularity_k software_pipeline_order
    software_pipeline_stage tl_pipeline_group tl_pipeline_order tl_pipeline_stage
    tl_pipelined_num_stages
"""


def checked(annotations: Any, options: Iterable[str]) -> Mapping[str, Any]:
    """Refuses a key that nearly names one of the operation's `options`, or one of TileLang's."""
    if not annotations:
        return {}
    if not isinstance(annotations, Mapping):
        raise TypeError(f"annotations is a dict, not {annotations!r}")
    spelling.refuse_near_misses("annotations", annotations, {*options, *_TILELANG_KEYS.split()})
    return annotations


def with_annotations(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Lets entries of `annotations` replace the options of the same name."""
    signature = inspect.signature(function)
    options = {
        name
        for name, each in signature.parameters.items()
        if each.default is not each.empty or each.kind is each.KEYWORD_ONLY
    } - {"annotations"}

    @functools.wraps(function)
    def call(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        try:
            bound = signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"T.{call.__name__}: {error}") from None
        annotations = checked(bound.arguments.get("annotations"), options)
        bound.arguments.update({name: annotations[name] for name in options & annotations.keys()})
        return function(*bound.args, **bound.kwargs)

    return call


def also_called(
    **ours: str,
) -> Callable[[Callable[Parameters, Result]], Callable[Parameters, Result]]:
    """Lets a call use TileLang's names for parameters, each given with its name here."""

    def decorate(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
        @functools.wraps(function)
        def call(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
            for theirs, name in ours.items():
                if theirs in kwargs and name not in kwargs:
                    kwargs[name] = kwargs.pop(theirs)
            return function(*args, **kwargs)

        return call

    return decorate
