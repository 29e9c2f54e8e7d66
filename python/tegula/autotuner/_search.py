"""Runs the trials of one tuning."""

import concurrent.futures as futures
import functools
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from tegula._compiler import simulating
from tegula._ir.program import PrimFunc
from tegula._runtime import jit
from tegula._runtime.kernel import JITKernel
from tegula.autotuner import _consensus, _trial
from tegula.autotuner._cases import Cases
from tegula.autotuner._record import Record
from tegula.autotuner._report import Progress, spell
from tegula.autotuner._settings import Settings
from tegula.autotuner._trial import Outcome

#: Each holds its inputs until it ends.
_JOBS_IN_FLIGHT = 64

Config = dict[str, Any]


class Search:
    def __init__(
        self,
        name: str,
        configs: Sequence[Config],
        trace: Callable[[Config], PrimFunc],
        options: Callable[[Config], Mapping[str, Any]],
        settings: Settings,
        cases: Cases,
    ) -> None:
        self._name, self._configs, self._trace, self._options = name, configs, trace, options
        self._settings, self._cases = settings, cases
        self._outcomes = [Outcome()] * len(configs)
        #: False once a trial has failed or been timed in a way that says little of its kernel.
        self.is_conclusive = True

    @functools.cached_property
    def _progress(self) -> Progress:
        return Progress(f"timing {self._name}", len(self._configs), self._settings.progress)

    def _finish(self, position: int, outcome: Outcome) -> None:
        self._outcomes[position] = outcome
        self._progress.advance()

    def _best(self) -> float | None:
        return min((x.latency for x in self._outcomes if x.latency is not None), default=None)

    def _compare_all(self) -> None:
        found = {n: each.evidence for n, each in enumerate(self._outcomes) if each.evidence}
        jury = _consensus.Jury(self._name, list(map(spell, self._configs)), self._settings)
        for position, reason in jury.reject(found).items():
            self._outcomes[position] = _trial.failure(AssertionError(reason))
        self._outcomes = [each._replace(evidence=None) for each in self._outcomes]

    def _compile_all(self) -> list[futures.Future[JITKernel]]:
        def build(config: Config) -> JITKernel:
            return jit.compile(self._trace(config), **self._options(config))

        is_shown = self._settings.progress is True
        progress = Progress(f"compiling {self._name}", len(self._configs), is_shown)
        pool = futures.ThreadPoolExecutor(
            self._settings.num_workers or len(os.sched_getaffinity(0))
        )
        try:
            builds = [pool.submit(build, config) for config in self._configs]
            for _ in futures.as_completed(builds):
                progress.advance()
        finally:
            pool.shutdown(cancel_futures=True)
        return builds

    def run_here(self, device: str) -> Record:
        """Nothing is timed until all is compiled, since compiling would slow it."""
        settings, case = self._settings, None
        for position, build in enumerate(self._compile_all()):
            if error := build.exception():
                self._finish(position, _trial.failure(error))
                continue
            case = self._cases.of(build.result()._program.func)
            try:
                outcome = _trial.measure(build.result(), case, settings, device, self._best())
            except RuntimeError as fault:
                raise RuntimeError(
                    f"'{self._name}' faulted with {spell(self._configs[position])}, and this "
                    "process cannot use the GPU again; leave that configuration out, or tune "
                    "with a ProcessPoolExecutor(max_tasks_per_child=1)"
                ) from fault
            self._finish(position, outcome)
        self._compare_all()
        if case is None or settings.ref_prog is None:
            return Record(self._outcomes, None)
        reference = functools.partial(settings.ref_prog, *case.inputs.restore(device))
        with torch.random.fork_rng([] if device == "cpu" else [device]), simulating.suspended():
            return Record(self._outcomes, _trial.time_calls(reference, device, settings))

    def _lose(self, position: int, error: BaseException) -> None:
        self.is_conclusive = False
        self._finish(position, _trial.failure(error))

    def _collect(self, pending: dict[futures.Future[Any], int], models: set[str]) -> None:
        seconds = self._settings.timeout
        ended, _ = futures.wait(pending, seconds, futures.FIRST_COMPLETED)
        for future in ended or list(pending):
            position = pending.pop(future)
            if not ended:
                future.cancel()
                self._lose(position, TimeoutError(f"no trial ended in {seconds} s"))
                continue
            try:
                outcome, model = future.result()
            except Exception as error:
                self._lose(position, error)
            else:
                models.add(model)
                self._finish(position, outcome)

    def run_on(self, executor: futures.Executor, model: str) -> Record:
        """Each job is traced here, and compiled, checked and timed by a worker."""
        settings, models = self._settings, {model}
        pending: dict[futures.Future[Any], int] = {}
        try:
            for position, config in enumerate(self._configs):
                try:
                    func = self._trace(config)
                except Exception as error:
                    self._finish(position, _trial.failure(error))
                    continue
                options = self._options(config)
                job = _trial.Job(func, options, self._cases.of(func), settings, self._best())
                try:
                    pending[executor.submit(_trial.Job.run, job)] = position
                except futures.BrokenExecutor as error:
                    self._lose(position, error)
                if len(pending) >= (settings.num_workers or _JOBS_IN_FLIGHT):
                    self._collect(pending, models)
            while pending:
                self._collect(pending, models)
        finally:
            for future in pending:
                future.cancel()
        self._compare_all()
        if len(models) > 1:
            self.is_conclusive = False
            devices = " and ".join(sorted(models))
            warnings.warn(f"the times of '{self._name}' mix {devices}", stacklevel=1)
        return Record(self._outcomes, None)
