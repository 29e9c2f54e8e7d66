"""The figures by which two versions of a kernel are compared."""

import dataclasses
import hashlib
import json
import re
import subprocess
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from comparison.assembly import Counts, count_instructions, function_in


class Kernel(NamedTuple):
    #: The assembly, without line tables.
    code: str
    launches: list[dict[str, Any]]
    #: The program and the flags with which the build would have assembled it, if it is PTX.
    ptxas: list[str]


class AssemblerError(Exception):
    pass


@dataclasses.dataclass(frozen=True)
class Assembler:
    """Runs ptxas as the build would have, and keeps what it said."""

    directory: Path
    nvdisasm: str | None = None

    def run(self, kernel: Kernel) -> tuple[str, str]:
        """The log of ptxas, and the SASS if there is a disassembler."""
        key = repr((kernel.code, kernel.ptxas, self.nvdisasm))
        file = self.directory / f"{hashlib.sha256(key.encode()).hexdigest()}.json"
        if not file.exists():
            self.directory.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self.directory) as scratch:
                ptx, cubin, result = (Path(scratch, name) for name in ("k.ptx", "k.cubin", "k"))
                ptx.write_text(kernel.code)
                log = _run(*kernel.ptxas, ptx, "-o", cubin).stderr
                sass = _run(self.nvdisasm, "--print-code", cubin).stdout if self.nvdisasm else ""
                result.write_text(json.dumps([log, sass]))
                result.replace(file)
        log, sass = json.loads(file.read_text())
        return log, sass


def _run(*command: str | Path) -> subprocess.CompletedProcess[str]:
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode != 0:
        raise AssemblerError(f"{Path(command[0]).name} failed: {result.stderr.strip()}")
    return result


class Measures(NamedTuple):
    """Of one launch."""

    name: str
    figures: dict[str, int]
    counts: Counts


def _from_ptxas(log: str, name: str) -> dict[str, int]:
    pattern = rf"entry function '{name}'.*?(\d+) bytes spill stores.*?Used (\d+) registers"
    spilled, registers = map(int, re.findall(pattern, log, re.DOTALL)[0])
    # These notes say that wgmma was serialized, or that setmaxnreg was ignored.
    notes = len(re.findall(rf"\(C75\d\d\).*'{name}'", log))
    return {"registers": registers, "spilled bytes": spilled, "notes of ptxas": notes}


def _from_amd_metadata(code: str, name: str) -> dict[str, int]:
    pattern = rf"\.name:\s+{name}\n.*?private_segment_fixed_size:\s+(\d+).*?\.vgpr_count:\s+(\d+)"
    found = re.search(pattern, code, re.DOTALL)
    return {"registers": int(found[2]), "spilled bytes": int(found[1])} if found else {}


def measure(kernel: Kernel, assembler: Assembler | None) -> list[Measures]:
    log, sass = assembler.run(kernel) if assembler and kernel.ptxas else ("", "")
    measures = []
    for launch in kernel.launches:
        name = launch["name"]
        counts = count_instructions(function_in(sass or kernel.code, name))
        figures = _from_ptxas(log, name) if log else _from_amd_metadata(kernel.code, name)
        if "threads" in launch:
            figures |= {"shared bytes": launch["shared_bytes"], "threads": launch["threads"]}
        figures |= {
            "main loops": counts.main_loops.total(),
            "load loops": counts.load_loops.total(),
            "instructions": counts.whole.total(),
        }
        measures.append(Measures(name, figures, counts))
    return measures
