"""`tegula run COMMAND...`: the command, in an environment where `import tilelang` gives Tegula."""

import os
import signal
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

_STARTUP = str(Path(__file__).parents[1] / "_tilelang" / "startup")
#: What a shell exits with for a command that it cannot find, or cannot execute.
_NOT_FOUND, _NOT_EXECUTABLE = 127, 126


def _environment(given: Mapping[str, str]) -> dict[str, str]:
    """Child processes inherit it, however they are started."""
    imports = given["PYTHONPATH"].split(os.pathsep) if given.get("PYTHONPATH") else []
    imports = [_STARTUP, *(each for each in imports if each != _STARTUP)]
    # `python` should be the one that has Tegula, even if its environment is not activated.
    programs, own = os.get_exec_path(given), os.path.dirname(sys.executable)
    programs = programs if own in programs else [own, *programs]
    return {**given, "PYTHONPATH": os.pathsep.join(imports), "PATH": os.pathsep.join(programs)}


def become(command: Sequence[str], allow_tf32: bool = False) -> int:
    """Replaces this process, so that signals and the exit status need no forwarding.

    It returns only if the command cannot be started.
    """
    # Python ignores these, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    environment = _environment(os.environ) | ({"TEGULA_ALLOW_TF32": "1"} if allow_tf32 else {})
    try:
        os.execvpe(command[0], list(command), environment)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        hint = f"; try: tegula run python {command[0]}" * command[0].endswith(".py")
        print(f"tegula: cannot run {command[0]!r}: {reason}{hint}", file=sys.stderr)
        return _NOT_FOUND if isinstance(error, FileNotFoundError) else _NOT_EXECUTABLE
