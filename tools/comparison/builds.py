"""Has a build compile the corpus, and keeps what it made."""

import concurrent.futures
import hashlib
import json
import os
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from comparison import corpus
from comparison.assembly import without_locations
from comparison.corpus import Task
from comparison.measures import Kernel

_HERE = Path(__file__).resolve().parent


class BuildError(Exception):
    pass


class Outcome(NamedTuple):
    kernels: list[Kernel]
    error: str | None = None


def _read(file: Path) -> Outcome:
    saved = json.loads(file.read_text())
    kernels = [
        Kernel(without_locations(each["code"]), each["launches"], each["ptxas"])
        for each in saved.get("kernels", ())
    ]
    return Outcome(kernels, saved.get("error"))


class Build:
    def __init__(self, python: str, results: Path) -> None:
        self._python = python
        probe = self._work([])
        if probe.returncode != 0:
            raise BuildError(f"{python} could not compile with Tegula:\n{probe.stderr.strip()}")
        self._directory = results / probe.stdout.strip()
        self._directory.mkdir(parents=True, exist_ok=True)

    def _work(self, tasks: list[tuple[str, str, str]]) -> subprocess.CompletedProcess[str]:
        # Neither the working directory nor the caller's PYTHONPATH may supply another Tegula.
        environment = os.environ | {"PYTHONPATH": str(_HERE.parent), "OMP_NUM_THREADS": "1"}
        command = [self._python, "-P", "-m", "comparison.worker"]
        return subprocess.run(
            command, input=json.dumps(tasks), env=environment, capture_output=True, text=True
        )

    def _file(self, task: Task) -> Path:
        texts = corpus.find(task.name).source(task.chip), (_HERE / "worker.py").read_text()
        digest = hashlib.sha256("".join(texts).encode()).hexdigest()[:12]
        return self._directory / f"{task.name.replace('/', '-')}-{task.chip}-{digest}.json"

    def _compile(self, tasks: list[tuple[str, str, str]]) -> dict[Task, Outcome]:
        """Gives the tasks that ended a worker. They are not kept, as memory may have run out."""
        crashes = {}
        while tasks and (ended := self._work(tasks)).returncode != 0:
            (name, chip, _), *tasks = tasks[ended.stdout.splitlines().count("done") :] or tasks[-1:]
            last_words = ended.stderr.strip().rpartition("\n")[2]
            crashes[Task(name, chip)] = Outcome([], f"status {ended.returncode} {last_words}")
        return crashes

    def outcomes(self, tasks: Sequence[Task], jobs: int) -> list[Outcome]:
        files = {task: self._file(task) for task in tasks}
        missing = [(*task, str(file)) for task, file in files.items() if not file.exists()]
        with concurrent.futures.ThreadPoolExecutor(jobs) as pool:
            parts = pool.map(self._compile, (missing[n::jobs] for n in range(jobs)))
            crashes = {task: outcome for part in parts for task, outcome in part.items()}
        return [crashes[task] if task in crashes else _read(files[task]) for task in tasks]
