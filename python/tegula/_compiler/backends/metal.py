"""Metal Shading Language, which SPIRV-Cross translates from the code for WebGPU."""

import json
import shutil
import tempfile
from pathlib import Path

from tegula._compiler.backends.interface import MachineCode, stamp
from tegula._errors import CompileError

ASSEMBLY_STAGE = "msl"
BINARY_STAGE: str | None = "spirv"
TAKES_OBJECT = True
#: Each buffer keeps the number of its binding.
_FLAGS = ("--msl", "--msl-version", "20100", "--msl-decoration-binding")


def find_translator() -> str:
    """Empty if it is missing."""
    return shutil.which("spirv-cross") or ""


def toolchain() -> object:
    return stamp(find_translator())


def _translate(path: Path, *flags: str) -> str:
    # Importing Tegula need not wait for this.
    import subprocess

    if not (translator := find_translator()):
        raise CompileError(
            "the target 'metal' needs spirv-cross on the PATH; Debian and conda-forge have it"
        )
    done = subprocess.run([translator, path, *flags], capture_output=True, encoding="utf-8")
    if done.returncode:
        raise CompileError(f"spirv-cross cannot translate this kernel: {done.stderr.strip()}")
    return done.stdout


def _joined(sources: dict[str, str]) -> str:
    """Each is a whole file, and all have the same names for their types."""
    lines = [line for source in sources.values() for line in source.splitlines()]
    parts = ["\n".join(dict.fromkeys(line for line in lines if line.startswith("#")))]
    for name, source in sources.items():
        body = "\n".join(line for line in source.splitlines() if not line.startswith("#"))
        parts.append(f"namespace of_{name} {{\n{body.strip()}\n}}")
    return "\n\n".join(parts) + "\n"


def finish(
    code: bytes, chip: str, register_usage_level: int | None, dump_directory: str
) -> MachineCode:
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(dump_directory or scratch, "kernel.spv").absolute()
        path.write_bytes(code)
        names = [each["name"] for each in json.loads(_translate(path, "--reflect"))["entryPoints"]]
        sources = {name: _translate(path, *_FLAGS, "--entry", name) for name in sorted(names)}
    return MachineCode(code, _joined(sources) if len(names) > 1 else sources[names[0]])
