"""A function under `@tegula.autotune`: when it tunes, and what it remembers."""

import contextlib
import contextvars
import dataclasses
import functools
import inspect
import sys
import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import torch

from tegula._compiler import targets
from tegula._drivers import streams
from tegula._frontend import methods
from tegula._frontend.specialization import GuardedCache
from tegula._ir.program import PrimFunc
from tegula._launch import devices
from tegula._profiling.supply import TensorSupplyType
from tegula._runtime import dynamo, pickling
from tegula._runtime.jit import EagerFunction, LazyFunction
from tegula._runtime.kernel import JITKernel
from tegula._support import spelling
from tegula.autotuner import _record, _trial
from tegula.autotuner._cases import Cases, buckets, outline
from tegula.autotuner._identity import digest
from tegula.autotuner._record import Record
from tegula.autotuner._report import Trial, table
from tegula.autotuner._search import Config, Search
from tegula.autotuner._settings import Settings

Configs = Iterable[Mapping[str, Any]] | Callable[..., Iterable[Mapping[str, Any]]]

#: The entry of a configuration that goes to the compiler, unless the function has such a parameter.
_OPTIONS = "pass_configs"
#: Names up to this length, such as M and N, are all one slip apart.
_SHORT_NAME = 3

_inputs = contextvars.ContextVar[tuple[Any, ...] | None]("autotune inputs", default=None)


@contextlib.contextmanager
def set_autotune_inputs(*inputs: Any) -> Iterator[None]:
    """Inside it, trials run on copies of these, which may also be given as one list."""
    is_list = len(inputs) == 1 and isinstance(inputs[0], list | tuple)
    token = _inputs.set(tuple(inputs[0]) if is_list else inputs)
    try:
        yield
    finally:
        _inputs.reset(token)


def get_autotune_inputs() -> list[Any] | None:
    """Those of the innermost `set_autotune_inputs` around this call."""
    return None if (inputs := _inputs.get()) is None else list(inputs)


@dataclasses.dataclass(frozen=True)
class AutotuneResult:
    """The fastest configuration. Printing it gives the table of all."""

    kernel: JITKernel
    config: dict[str, Any]
    #: In milliseconds.
    latency: float
    ref_latency: float | None
    #: In the order of the configurations.
    trials: list[Trial]
    device: str

    @property
    def libcode(self) -> str:
        return self.kernel.get_kernel_source()

    @property
    def func(self) -> PrimFunc:
        return self.kernel.prim_func

    def __str__(self) -> str:
        title = f"{self.kernel._program.name} on {self.device}"
        return table(title, self.trials, self.ref_latency)


class _Choice(NamedTuple):
    """A result but for its kernel, which `do_not_specialize` lets differ from call to call."""

    config: Config
    latency: float
    ref_latency: float | None
    trials: list[Trial]
    device: str


class _Call(NamedTuple):
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    #: What the caller passed, by name. That may be a `T.const`.
    named: dict[str, Any]


def _listed(configs: Any) -> list[Config]:
    listed = list(configs) if isinstance(configs, Iterable) else [configs]
    if not all(isinstance(config, Mapping) for config in listed):
        raise TypeError(
            f"configs is a list of dicts, or a function that gives one; got {configs!r}"
        )
    if not listed:
        raise ValueError("configs is empty")
    return list(map(dict, listed))


def _trials(configs: Sequence[Config], outcomes: Record) -> list[Trial]:
    pairs = zip(configs, outcomes.outcomes, strict=True)
    return [Trial(config, each.latency, each.error) for config, each in pairs]


def _first_traced(configs: Sequence[Config], trace: Callable[[Config], PrimFunc]) -> PrimFunc:
    errors = []
    for config in configs:
        try:
            return trace(config)
        except Exception as error:
            errors.append(error)
    raise errors[0]


def _source_of(function: Callable[..., Any]) -> str:
    try:
        return inspect.getsource(function)
    except (OSError, TypeError):
        return repr(function)


class TunedFunction:
    """It is called like the function under `@tegula.jit`, less the tuned parameters."""

    def __init__(
        self,
        function: LazyFunction | EagerFunction,
        configs: Configs,
        settings: Settings,
        ignored: Sequence[str] = (),
    ) -> None:
        self._source = function.__wrapped__  # type: ignore[union-attr]
        functools.update_wrapper(self, self._source)
        self._name = getattr(self._source, "__name__", "kernel")
        self._function, self._settings, self._ignored = function, settings, ignored
        self._parameters = function._signature.parameters
        self._ticket, self._gives_kernels = dynamo.new_ticket(self), function._gives_kernels
        self._takes_any = any(each.kind is each.VAR_KEYWORD for each in self._parameters.values())
        self._runtime = function._runtime if isinstance(function, EagerFunction) else []
        self._configs = configs if callable(configs) else self._checked(configs)
        # Libraries share one list among their kernels, so only a likely slip is worth a word.
        for name in set(ignored) - set(self._parameters):
            meant = spelling.nearest(name, set(self._parameters) - set(ignored))
            if meant and len(name) > _SHORT_NAME:
                problem = f"'{self._name}' has no parameter '{name}'; did you mean '{meant}'?"
                warnings.warn(f"do_not_specialize: {problem}", stacklevel=2)
        #: By the shapes of a call, until what it reads changes. None says that the caller chose.
        self._choices = GuardedCache[dict[Hashable, _Choice | None]](self._source, function._outer)
        #: By their keys, also those that the cache does not keep.
        self._records: dict[str, Record] = {}
        #: For the configurations that have `pass_configs`, by the text of those.
        self._with_options: dict[str, LazyFunction | EagerFunction] = {}

    @property
    def jit_impl(self) -> LazyFunction | EagerFunction:
        """The function under `@tegula.jit`."""
        return self._function

    @property
    def configs(self) -> Configs:
        return self._configs

    @property
    def signature(self) -> inspect.Signature:
        return self._function.signature

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        is_bound = instance is not None and self._function._is_method
        return methods.BoundFunction(self, instance) if is_bound else self

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __copy__(self) -> Self:
        return self

    def __reduce__(self) -> Any:
        if pickling.named(self) is self:
            return pickling.by_name(self)
        # An executor belongs to this process.
        settings = vars(self._settings) | {"executor": None}
        state = self._function, self._configs, settings, self._ignored, self._records
        return object.__new__, (type(self),), pickling.picklable(state)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        function, configs, settings, ignored, records = state
        TunedFunction.__init__(self, function, configs, Settings(**settings), ignored)
        self._records = records

    def _checked(self, configs: Any) -> list[Config]:
        listed = _listed(configs)
        for name in {name for config in listed for name in config} - {_OPTIONS}:
            if name in self._runtime or not (name in self._parameters or self._takes_any):
                raise ValueError(f"configs: '{self._name}' has no static parameter {name!r}")
        return listed

    def _split(self, config: Config) -> tuple[LazyFunction | EagerFunction, Config]:
        """The function to call for a configuration, and the arguments that it adds."""
        if _OPTIONS not in config or _OPTIONS in self._parameters:
            return self._function, config
        more = config[_OPTIONS] or {}
        if repr(more) not in self._with_options:
            self._with_options[repr(more)] = self._function._with_pass_configs(more)
        return self._with_options[repr(more)], {n: x for n, x in config.items() if n != _OPTIONS}

    def _configs_for(self, call: _Call) -> list[Config]:
        if not callable(self._configs):
            return self._configs
        signature = inspect.signature(self._configs)
        try:
            signature.bind(*call.args, **call.kwargs)
        except TypeError:
            # It takes only the arguments that it names.
            known = {n: x.default for n, x in self._parameters.items() if x.default is not x.empty}
            named = {n: x for n, x in (known | call.named).items() if n in signature.parameters}
            return self._checked(self._configs(**named))
        return self._checked(self._configs(*call.args, **call.kwargs))

    def _describe(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> _Call:
        try:
            positional = self._function._signature.bind_partial(*args).arguments
        except TypeError as error:
            raise TypeError(f"'{self._name}': {error}") from None
        return _Call(args, kwargs, {**positional, **kwargs})

    def _specializing(self, call: _Call) -> tuple[dict[str, Any], list[Any]]:
        """The static arguments and the outlines of the others, less the ignored ones."""
        named = {n: call.named[n] for n in sorted(call.named) if n not in self._ignored}
        outlines = [outline(named.pop(name, None)) for name in self._runtime]
        return named, outlines

    def _device_of(self, call: _Call, chip: str) -> str:
        """Where this process makes the inputs, and runs the trials unless an executor does."""
        if not targets.takes_gpu_tensors(chip) or devices.driver_for(chip).why_absent():
            return "cpu"
        for value in _inputs.get() or call.named.values():
            if isinstance(value, torch.Tensor) and value.is_cuda:
                return f"cuda:{value.get_device()}"
        return f"cuda:{streams.current_device()}"

    def _choose(self, call: _Call) -> _Choice | None:
        chip = targets.resolve(self._function._options.get("target"))
        device, (statics, outlines) = self._device_of(call, chip), self._specializing(call)
        choices = self._choices.entry(statics, dict).value
        plain = key = (*outlines, chip, device)
        if (inputs := _inputs.get()) is not None:
            key = (plain, *map(outline, inputs))
        if key not in choices:
            # A later call outside `set_autotune_inputs` gets the same.
            choices[key] = choices[plain] = self._recall_or_search(call, chip, device)
        return choices[key]

    def _given_inputs(self, call: _Call) -> Sequence[Any] | None:
        settings = self._settings
        if (inputs := _inputs.get()) is not None:
            return inputs
        is_made_up = settings.supply_prog or settings.supply_type is not TensorSupplyType.Auto
        values = [call.named.get(name, self._parameters[name].default) for name in self._runtime]
        is_complete = values and all(value is not inspect.Parameter.empty for value in values)
        return values if is_complete and not is_made_up else None

    def _record_key(
        self, call: _Call, first: PrimFunc, cases: Cases, configs: list[Config], *place: Any
    ) -> str:
        if self._ignored:
            statics, outlines = self._specializing(call)
            named = {parameter.name: parameter for parameter in first._parameters}
            outlines = buckets([named.get(name) for name in self._runtime], outlines, configs)
            # The traced program has the ignored values built in.
            kernel: Any = _source_of(self._source), self._source, (statics, outlines)
        else:
            kernel = first, cases.outlines(first, configs)
        each = self._settings
        check = each.ref_prog, each.manual_check_prog, each.rtol, each.atol
        supply = each.supply_prog, each.supply_type, each.cache_input_tensors
        checked = not each.skip_check and (*check, each.max_mismatched_ratio)
        return _record.key_of(kernel, configs, *place, checked, supply)

    def _recall_or_search(self, call: _Call, chip: str, device: str) -> _Choice | None:
        configs, settings = self._configs_for(call), self._settings
        if any(name in call.named for config in configs for name in config):
            return None

        def trace(config: Config) -> PrimFunc:
            return self._function.get_tir(*call.args, **call.kwargs, **self._split(config)[1])

        def options_of(config: Config) -> dict[str, Any]:
            return {**self._split(config)[0]._options, "target": chip}

        if executor := settings.executor:
            model = executor.submit(_trial.describe_device, chip).result()
        else:
            model = _trial.describe_device(chip, torch.device(device).index)
        options = {**self._function._options, "target": chip}
        cases = Cases(self._given_inputs(call), options.get("out_idx"), settings, device)
        first = _first_traced(configs, trace)
        key = self._record_key(call, first, cases, configs, options, model)

        def winner_of(found: Record) -> str:
            assert found.best is not None
            return "" if self._ignored else digest(trace(configs[found.best]))

        def run(tried: list[Config], settings: Settings) -> tuple[Search, Record]:
            search = Search(first.name, tried, trace, options_of, settings, cases)
            with contextlib.nullcontext() if device == "cpu" else torch.cuda.device(device):
                if device != "cpu" and torch.cuda.is_current_stream_capturing():
                    raise RuntimeError(
                        f"'{self._name}' cannot tune in a graph; call it once before"
                    )
                return search, search.run_on(executor, model) if executor else search.run_here(
                    device
                )

        def still_holds(found: Record) -> bool:
            try:
                if found.winner != winner_of(found):
                    return False
            except Exception:
                # The winner no longer traces.
                return False
            # A failure for lack of memory, say, counts only as long as it recurs.
            again = [x for x, y in zip(configs, found.outcomes, strict=True) if y.may_be_transient]
            if (
                not again
                or key in self._records
                or (device != "cpu" and torch.cuda.is_current_stream_capturing())
            ):
                return True
            return run(again, dataclasses.replace(settings, progress=False))[1].best is None

        if (found := self._records.get(key) or _record.load(key)) and still_holds(found):
            return self._remember(key, configs, found, model)
        search, found = run(configs, settings)
        self._report(f"{first.name} on {model}", _trials(configs, found), found)
        found = found._replace(winner=winner_of(found))
        if search.is_conclusive:
            _record.store(key, f"tuning of {first.name} on {model}", found)
        return self._remember(key, configs, found, model)

    def _report(self, title: str, trials: list[Trial], found: Record) -> None:
        if found.best is None:
            raise RuntimeError(table(f"no configuration works for {title}", trials))
        if self._settings.progress is True:
            print(table(title, trials, found.ref_latency), file=sys.stderr)
        elif failed := [each for each in trials if each.error]:
            warnings.warn(table(f"tuning skipped these for {title}", failed), stacklevel=5)

    def _remember(self, key: str, configs: list[Config], found: Record, model: str) -> _Choice:
        assert found.best is not None
        trials = _trials(configs, found)
        config, latency, _ = trials[found.best]
        assert latency is not None
        self._records[key] = found
        return _Choice(config, latency, found.ref_latency, trials, model)

    def _compile(self, call: _Call, choice: _Choice) -> JITKernel:
        function, tuned = self._split(choice.config)
        kernel = function.compile(*call.args, **call.kwargs, **tuned)
        kernel.config = dict(choice.config)
        kernel.latency, kernel.ref_latency = choice.latency, choice.ref_latency
        return kernel

    def tune(self, /, *args: Any, **kwargs: Any) -> AutotuneResult:
        """The outcome of tuning for these arguments. It tunes only if it has not yet."""
        call = self._describe(args, kwargs)
        if (choice := self._choose(call)) is None:
            raise ValueError(f"a tuned parameter of '{self._name}' was passed, so nothing is tuned")
        return AutotuneResult(self._compile(call, choice), *choice)

    def compile(self, /, *args: Any, **kwargs: Any) -> JITKernel:
        """The fastest kernel, without running it on these arguments."""
        call = self._describe(args, kwargs)
        choice = self._choose(call)
        return self._compile(call, choice) if choice else self._function.compile(*args, **kwargs)

    def get_kernel_source(self, /, *args: Any, **kwargs: Any) -> str:
        """The fastest kernel's assembly."""
        return self.compile(*args, **kwargs).get_kernel_source()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if dynamo.is_reading():
            return dynamo.hooks.call(self, args, kwargs)
        if isinstance(self._function, LazyFunction):
            return self.compile(*args, **kwargs)
        choice = self._choose(self._describe(args, kwargs))
        function, tuned = self._split(choice.config if choice else {})
        return function(*args, **kwargs, **tuned)
