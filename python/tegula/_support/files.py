"""Writes the files that a user asks for."""

import errno
import os
import shutil
import stat
from pathlib import Path

UserPath = str | os.PathLike[str]

#: These name a file that is open already, which would not follow a rename.
_DESCRIPTORS = ("/dev/stdout", "/dev/stderr", "/dev/fd/", "/proc/")
#: How a rename fails where the file itself can be written: it is another's, or a mount point.
_NOT_REPLACEABLE = (errno.EACCES, errno.EPERM, errno.EBUSY, errno.EROFS, errno.EINVAL)


def write(path: UserPath, content: str | bytes) -> None:
    """Changes only the content: links, owner and mode stay, and a failure keeps the old content."""
    name = os.path.expanduser(path)
    try:
        _write(name, content.encode() if isinstance(content, str) else content)
    except OSError as error:
        # The name of a partial file would mean nothing to the user.
        raise OSError(error.errno, error.strerror, name) from None


def _write(name: str, content: bytes) -> None:
    real = Path(os.path.realpath(name))
    try:
        status = os.stat(name)
    except FileNotFoundError:
        real.parent.mkdir(parents=True, exist_ok=True)
        return _replace(real, content, None)
    if not stat.S_ISREG(status.st_mode) or os.path.abspath(name).startswith(_DESCRIPTORS):
        with open(name, "ab") as stream:
            stream.write(content)
        return None
    # A rename would not ask whether the file is read-only.
    os.close(os.open(real, os.O_WRONLY))
    if status.st_nlink == 1:
        try:
            return _replace(real, content, status)
        except OSError as error:
            if error.errno not in _NOT_REPLACEABLE:
                raise
    return _overwrite(real, content)


def _replace(path: Path, content: bytes, old: os.stat_result | None) -> None:
    """A reader finds the old file or the new one, even after a crash."""
    partial = path.with_name(f".{os.urandom(16).hex()}.partial")
    descriptor = os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if old else 0o666)
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            if old:
                os.chown(descriptor, old.st_uid, old.st_gid)
                shutil.copystat(path, partial)
                os.utime(descriptor)
            os.fsync(descriptor)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _overwrite(path: Path, content: bytes) -> None:
    """In place, so that every hard link sees the new content."""

    def put(start: bytes) -> None:
        with open(path, "r+b") as file:
            file.write(start)

    with open(path, "rb") as file:
        old, size = file.read(len(content)), os.fstat(file.fileno()).st_size
    try:
        put(content)
    except BaseException:
        os.truncate(path, size)
        put(old)
        raise
    os.truncate(path, len(content))
