"""Compiled kernels and tuning records on disk. A bad entry is a miss, never an error.

There are no locks, so a killed process holds nobody up: an entry appears by one rename, and any
process may remove one at any time.
"""

import contextlib
import hashlib
import json
import math
import os
import re
import stat
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

#: How a file of the cache starts, in any version of its format.
_MARK = b"tegula cache "
_MAGIC = _MARK + b"1\n"
_DIGEST_BYTES = 32
_OUR_NAMES = re.compile(r"[0-9a-f]{64}(\.\w+\.partial)?")
_DEFAULT_MEGABYTES = 1024
#: A process scans the directory again once it has added this share of the cap.
_UNCHECKED_SHARE = 1 / 64
#: A partial file of this age was left by a writer that died.
_ABANDONED_SECONDS = 3600

_enabled = _reuses_kernels = True
_unchecked_bytes: dict[Path, int] = {}


class File(NamedTuple):
    last_used: float
    size: int
    path: Path


def disable_cache() -> None:
    """Stops compiled kernels and tuning records from being read from or written to the cache."""
    global _enabled, _reuses_kernels
    _enabled = _reuses_kernels = False


def disable_files() -> None:
    """Unlike `disable_cache`, this lets a jitted function keep the kernels that it has made."""
    global _enabled
    _enabled = False


def enable_cache() -> None:
    """Undoes `disable_cache`."""
    global _enabled, _reuses_kernels
    _enabled = _reuses_kernels = True


def is_enabled() -> bool:
    return _enabled


def reuses_kernels() -> bool:
    return _reuses_kernels


def directory() -> Path:
    default = os.path.join(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "tegula")
    # Unlike Path.expanduser, this does not fail for a user who has no home.
    return Path(os.path.expanduser(os.environ.get("TEGULA_CACHE_DIR") or default))


def cap_bytes() -> int:
    setting = os.environ.get("TEGULA_CACHE_MAX_MB") or _DEFAULT_MEGABYTES
    with contextlib.suppress(ValueError):
        if 0 <= float(setting) < math.inf:
            return int(float(setting) * 2**20)
    raise ValueError(f"TEGULA_CACHE_MAX_MB is a number of megabytes, not {setting!r}")


def is_trusted(status: os.stat_result) -> bool:
    """An entry is machine code, so nobody else may have been able to write it."""
    is_private = status.st_uid in (os.geteuid(), 0) and not status.st_mode & 0o022
    return is_private and stat.S_ISREG(status.st_mode)


def _checksum(key: str, body: bytes) -> bytes:
    return hashlib.sha256(key.encode() + body).digest()


def _open_without_waiting(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NONBLOCK)


def peek(key: str) -> tuple[Any, bytes] | None:
    """An entry is a line with the format, a checksum, one line of JSON, and the binary."""
    try:
        with open(directory() / key, "rb", opener=_open_without_waiting) as file:
            if not is_trusted(os.fstat(file.fileno())) or file.read(len(_MAGIC)) != _MAGIC:
                return None
            digest, body = file.read(_DIGEST_BYTES), file.read()
    except OSError:
        return None
    if _checksum(key, body) != digest:
        return None
    header, _, binary = body.partition(b"\n")
    return json.loads(header), binary


def load(key: str) -> tuple[Any, bytes] | None:
    """`peek`, which also puts the entry last in line for removal."""
    if entry := peek(key):
        with contextlib.suppress(OSError):
            os.utime(directory() / key)
    return entry


def make_directory() -> Path:
    root = directory()
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    return root


def store(key: str, header: Any, binary: bytes = b"") -> None:
    body = json.dumps(header).encode() + b"\n" + binary
    entry, cap = _MAGIC + _checksum(key, body) + body, cap_bytes()
    if len(entry) > cap:
        return
    with contextlib.suppress(OSError):
        root = make_directory()
        descriptor, partial = tempfile.mkstemp(".partial", f"{key}.", root)
        try:
            with open(descriptor, "wb") as file:
                file.write(entry)
            os.replace(partial, root / key)
        finally:
            Path(partial).unlink(missing_ok=True)
        _unchecked_bytes[root] = _unchecked_bytes.get(root, cap) + len(entry)
        if _unchecked_bytes[root] > cap * _UNCHECKED_SHARE:
            _unchecked_bytes[root] = 0
            _trim(cap)


def _candidates() -> list[File]:
    found = []
    with contextlib.suppress(OSError), os.scandir(directory()) as listing:
        for item in listing:
            with contextlib.suppress(OSError):
                if _OUR_NAMES.fullmatch(item.name) and item.is_file(follow_symlinks=False):
                    status = item.stat()
                    found.append(File(status.st_mtime, status.st_size, Path(item.path)))
    return sorted(found)


def _is_ours(file: File) -> bool:
    """The directory may hold other files too, and other programs also name theirs by a hash."""
    try:
        with open(file.path, "rb", buffering=0, opener=_open_without_waiting) as opened:
            return opened.read(len(_MARK)) == _MARK
    except OSError:
        return False


def files() -> list[File]:
    """The entries and the partial files, from the one that was used longest ago."""
    return list(filter(_is_ours, _candidates()))


def remove(file: File) -> bool:
    """Whether it is now gone."""
    try:
        file.path.unlink(missing_ok=True)
    except OSError:
        return False
    return True


def _trim(cap: int) -> None:
    present = _candidates()
    # Under the cap, only a partial file can be due, so the others need not be opened.
    if sum(file.size for file in present) <= cap:
        present = [file for file in present if file.path.suffix == ".partial"]
    present = list(filter(_is_ours, present))
    excess = sum(file.size for file in present) - cap
    for file in present:
        is_abandoned = time.time() - file.last_used > _ABANDONED_SECONDS
        is_due = is_abandoned if file.path.suffix == ".partial" else excess > 0
        if is_due and remove(file):
            excess -= file.size
