"""The `tile-opt` and `tile-lsp-server` commands."""

import argparse
import runpy
import signal
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path

from tegula._compiler import registered_passes
from tegula._compiler.backends import find_library
from tegula._ir.core import native


def _restore_signals() -> None:
    # Python's handlers cannot run while a driver does.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)


def _load_passes(arguments: Sequence[str]) -> str | None:
    """Gives what went wrong, if anything did."""
    parser = argparse.ArgumentParser("tile-opt", add_help=False, allow_abbrev=False)
    parser.add_argument("--load-python-pass", "-load-python-pass", action="append", default=[])
    parser.add_argument("--load-pass-plugin", "--load-dialect-plugin", dest="plugin")
    ours = [n for n, word in enumerate(arguments) if word.lstrip("-").startswith("load-")]
    words = [word for n in ours for word in arguments[n : n + 1 + ("=" not in arguments[n])]]
    chosen = parser.parse_known_args(words)[0]
    if chosen.plugin:
        return (
            "a plugin cannot be loaded, as MLIR's symbols are hidden; write the pass in Python, "
            "and use --load-python-pass"
        )
    for file in dict.fromkeys(Path(name).resolve() for name in chosen.load_python_pass):
        known = len(registered_passes.REGISTERED)
        sys.path.insert(0, str(file.parent))
        try:
            runpy.run_path(str(file), run_name=file.stem)
        except Exception as error:
            if file.is_file():
                traceback.print_exc()
            return f"cannot load {file}: {error}"
        if len(registered_passes.REGISTERED) == known:
            return f"{file} registers no pass; put @tegula.passes.register above its function"
    for each in registered_passes.REGISTERED:
        if not native.register_pass(each.flag, each.summary, each.run_on_text):
            return f"the flag --{each.flag} is taken; give the pass another name"
    return None


def main() -> int:
    if problem := _load_passes(sys.argv[1:]):
        print(f"tile-opt: {problem}", file=sys.stderr)
        return 1
    _restore_signals()
    return native.tile_opt(["tile-opt", *sys.argv[1:]], find_library)


def serve() -> int:
    _restore_signals()
    return native.language_server(["tile-lsp-server", *sys.argv[1:]])
