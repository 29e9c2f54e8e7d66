"""The `tile-opt` command."""

import signal
import sys

from tegula._compiler.backends import find_library
from tegula._ir.core import native


def main() -> int:
    # Python's handlers cannot run while the driver does.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    return native.tile_opt(["tile-opt", *sys.argv[1:]], find_library)
