"""Runs under a build's own interpreter, so it uses only documented names.

Without input it prints the build's fingerprint. Otherwise it compiles each task of the JSON list
on its input, and writes the outcome to that task's file.
"""

import hashlib
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any
from unittest import mock

import tegula
from comparison import corpus

_run = subprocess.run
#: An ELF header with no sections, which passes for a whole cubin.
_HEADER = bytes(64)


def fingerprint() -> str:
    """Changes when a file of the package or its compiled core does."""
    import tegula.language as T

    @T.prim_func
    def nothing() -> None:
        with T.Kernel(1):
            pass

    tegula.compile(nothing, target="cpu")
    # The core may lie outside the package, and is certain to be loaded by now.
    loaded = (vars(x).get("__file__") for name, x in sys.modules.items() if "tegula." in name)
    files = {*Path(tegula.__file__).parent.rglob("*.py"), *map(Path, filter(None, loaded))}
    stamps = [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in sorted(files)]
    return hashlib.sha256(repr(stamps).encode()).hexdigest()[:16]


def _run_all_but_ptxas(command: list[str], **options: Any) -> Any:
    """In place of a cubin, writes the command. Equal PTX need never be assembled."""
    if Path(command[0]).name != "ptxas":
        return _run(command, **options)
    flags = [word for word in command if word.startswith("-") and word != "-o"]
    output = Path(options["cwd"], command[command.index("-o") + 1])
    output.write_bytes(_HEADER + json.dumps([command[0], *flags]).encode())
    return subprocess.CompletedProcess(command, 0, "", "")


def _record(kernel: Any) -> dict[str, Any]:
    cubin = kernel.asm.get("cubin")
    return {
        "code": kernel.get_kernel_source(),
        "launches": json.loads(kernel.get_host_source()),
        "ptxas": json.loads(cubin.removeprefix(_HEADER)) if cubin else [],
    }


def _outcome(name: str, chip: str) -> dict[str, Any]:
    try:
        return {"kernels": [_record(kernel) for kernel in corpus.find(name).compile(chip)]}
    except Exception as error:
        return {"error": f"{type(error).__name__}: {error}"}


def main() -> None:
    # What stands in for a cubin must never reach the cache.
    tegula.disable_cache()
    if not (tasks := json.load(sys.stdin)):
        print(fingerprint())
    with mock.patch("subprocess.run", _run_all_but_ptxas):
        for name, chip, file in tasks:
            partial = Path(f"{file}.{os.getpid()}")
            partial.write_text(json.dumps(_outcome(name, chip)))
            partial.replace(file)
            print("done", flush=True)


if __name__ == "__main__":
    main()
