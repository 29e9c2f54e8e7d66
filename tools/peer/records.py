"""What is kept of each benchmark: a line of JSON."""

import dataclasses
import json
from pathlib import Path


@dataclasses.dataclass(frozen=True)
class Record:
    library: str
    case: str
    #: None if the benchmark failed, and `cause` then says why.
    microseconds: float | None = None
    cause: str = ""
    compile_seconds: float = 0.0
    #: The name and the microseconds of each kernel of a call.
    kernels: list[tuple[str, float]] = dataclasses.field(default_factory=list)


def append(path: Path, record: Record) -> None:
    with path.open("a", encoding="utf-8") as file:
        file.write(json.dumps(dataclasses.asdict(record)) + "\n")


def read(path: Path) -> dict[tuple[str, str], Record]:
    """A case's last record stands."""
    lines = path.read_text(encoding="utf-8").splitlines()
    return {(x.library, x.case): x for x in (Record(**json.loads(line)) for line in lines)}
