"""The cache among many processes, on bad disks, under its cap, and from the command line."""

import errno
import hashlib
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import tegula
from kernels import rotation
from tegula._compiler import cache, pipeline
from tegula._compiler.backends.cuda import toolkit
from tegula._tools.cli import main

SAMPLES = Path(__file__).parents[1] / "samples"

# The module stands alone, and eight imports of the whole package would take long.
PRELUDE = f"""
import hashlib, os, runpy, signal, sys, types
cache = types.SimpleNamespace(**runpy.run_path({cache.__file__!r}))
def key(number):
    return hashlib.sha256(str(number).encode()).hexdigest()
"""

WRITER = """
me, hits = int(sys.argv[1]), 0
print(flush=True), sys.stdin.read()
for step in range(150):
    cache.store(key(step % 12), {"writer": me, "step": step}, bytes([me]) * (20_000 + step))
    if entry := cache.load(key((step + me) % 12)):
        assert entry[1] == bytes([entry[0]["writer"]]) * (20_000 + entry[0]["step"])
        hits += 1
print(hits)
"""

KILLED = """
os.replace = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
cache.store(key(0), "new", b"new")
"""


def key(number):
    return hashlib.sha256(str(number).encode()).hexdigest()


@pytest.fixture
def directory(tmp_path, monkeypatch):
    monkeypatch.setenv("TEGULA_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_eight_writers_that_also_evict(directory, monkeypatch):
    monkeypatch.setenv("TEGULA_CACHE_MAX_MB", "0.2")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    writers = [
        subprocess.Popen([sys.executable, "-S", "-c", PRELUDE + WRITER, str(n)], **pipes)
        for n in range(8)
    ]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        writer.stdin.close()
    assert sum(int(writer.stdout.read()) for writer in writers) > 0
    assert [writer.wait() for writer in writers] == [0] * 8
    assert all(cache.peek(path.name) for path in directory.iterdir())
    assert 0 < sum(path.stat().st_size for path in directory.iterdir()) <= 0.2 * 2**20


def test_a_killed_writer_leaves_the_old_entry_and_is_swept_up_later(directory, monkeypatch):
    monkeypatch.setattr(cache, "_UNCHECKED_SHARE", 0)
    cache.store(key(0), "old", b"old")
    assert subprocess.run([sys.executable, "-c", PRELUDE + KILLED]).returncode == -signal.SIGKILL
    assert cache.load(key(0)) == ("old", b"old")
    (partial,) = directory.glob("*.partial")
    cache.store(key(0), "newer")
    assert partial.exists()
    os.utime(partial, (0, 0))
    cache.store(key(1), "other")
    assert {path.name for path in directory.iterdir()} == {key(0), key(1)}
    assert cache.load(key(0)) == ("newer", b"")


def test_the_cap_removes_what_was_used_longest_ago(directory, monkeypatch):
    monkeypatch.setenv("TEGULA_CACHE_MAX_MB", "1")
    for number in range(3):
        cache.store(key(number), None, bytes(300_000))
        os.utime(directory / key(number), (number, number))
    (directory / "thesis.pdf").write_bytes(bytes(2**21))
    os.utime(directory / "thesis.pdf", (0, 0))
    assert cache.load(key(0))
    cache.store(key(3), None, bytes(300_000))
    cache.store(key(4), None, bytes(2**20))
    assert {path.name for path in directory.iterdir()} == {key(0), key(2), key(3), "thesis.pdf"}


@pytest.mark.parametrize("setting", ["1GB", "-1", "nan"])
def test_a_cap_that_is_no_size(directory, monkeypatch, setting):
    monkeypatch.setenv("TEGULA_CACHE_MAX_MB", setting)
    with pytest.raises(ValueError, match="TEGULA_CACHE_MAX_MB is a number of megabytes"):
        cache.store(key(0), None)


def test_entries_are_private_and_others_are_not_run(directory, monkeypatch):
    mask = os.umask(0)
    try:
        cache.store(key(0), "mine")
    finally:
        os.umask(mask)
    entry = directory / key(0)
    assert (directory.stat().st_mode & 0o777, entry.stat().st_mode & 0o777) == (0o700, 0o600)
    entry.chmod(0o620)
    assert cache.load(key(0)) is None
    entry.chmod(0o644)
    assert cache.load(key(0))
    if os.geteuid() == 0:
        os.chown(entry, 4321, -1)
    else:
        monkeypatch.setattr(os, "geteuid", lambda: entry.stat().st_uid + 1)
    assert cache.load(key(0)) is None


def test_a_pipe_in_an_entrys_place_is_a_miss(directory):
    os.mkfifo(cache.make_directory() / key(0), 0o600)
    assert cache.load(key(0)) is None


def test_an_entry_cut_anywhere_is_a_miss(directory):
    cache.store(key(0), "header", b"binary")
    whole = (directory / key(0)).read_bytes()
    for length in range(len(whole)):
        (directory / key(0)).write_bytes(whole[:length])
        assert cache.load(key(0)) is None


def test_the_sample_of_the_first_format_is_read(directory):
    (cache.make_directory() / key(0)).touch(0o600)
    (directory / key(0)).write_bytes((SAMPLES / "cache-entry-1.bin").read_bytes())
    assert cache.load(key(0)) == ({"title": "sample"}, b"\0binary\n")


def test_a_write_that_runs_out_of_room_leaves_nothing(directory):
    full = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))\n"
    script = PRELUDE + full + "cache.store(key(0), None, bytes(5000))"
    subprocess.run([sys.executable, "-c", script], check=True)
    assert not list(directory.iterdir())


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_gpu_kernel_compiles_with_no_disk_to_write_to(directory, monkeypatch, code):
    def refuse(*_, **__):
        raise OSError(code, os.strerror(code))

    with monkeypatch.context() as patch:
        patch.setattr(tempfile, "mkstemp", refuse)
        patch.setattr(tempfile, "mkdtemp", refuse)
        kernel = tegula.compile(rotation(), target="sm_80")
    assert kernel.asm["cubin"] == toolkit.assemble(kernel.asm["ptx"], "sm_80")[0]
    assert not cache.files()


def test_a_cubin_that_a_full_disk_cut_short_is_made_again(tmp_path, monkeypatch):
    kernel = tegula.compile(rotation(), target="sm_80")
    (ptxas := tmp_path / "ptxas").touch(0o700)
    cut = "if [ -f kernel.cubin ]; then truncate -s -1 kernel.cubin; fi"
    ptxas.write_text(f'#!/bin/sh\n"{toolkit.find_ptxas()}" "$@"\n{cut}\n')
    monkeypatch.setattr(toolkit, "find_ptxas", lambda: str(ptxas))
    assert toolkit.assemble(kernel.asm["ptx"], "sm_80")[0] == kernel.asm["cubin"]


def test_the_key_follows_the_compiler_the_assembler_and_the_math_library(tmp_path, monkeypatch):
    request = tegula.compile(rotation(), target="sm_80")._program.request
    monkeypatch.setattr(pipeline, "_toolchain", pipeline._toolchain.__wrapped__)
    keys = {pipeline._key(request)}
    for finder in ("find_ptxas", "find_libdevice"):
        monkeypatch.setattr(toolkit, finder, lambda name=finder: str(tmp_path / name))
        for content in ("one release", "the next release"):
            (tmp_path / finder).write_text(content)
            keys.add(pipeline._key(request))
    monkeypatch.setattr(pipeline, "_BUILD", [(1, 2)])
    assert len(keys | {pipeline._key(request)}) == 6


def test_the_command_lists_and_clears_only_the_cache(directory, capsys):
    tegula.compile(rotation(), target="cpu")
    (directory / key(0)).write_text("tegula cache 1\ndamaged")
    (directory / "notes.txt").write_text("not ours")
    assert main(["cache", "list"]) == 0
    listing = capsys.readouterr().out
    assert all(text in listing for text in ("rotate for cpu", "(unusable)", ": 2 files"))
    assert main(["cache", "clear"]) == 0
    assert "removed 2 of 2 files" in capsys.readouterr().out
    assert [path.name for path in directory.iterdir()] == ["notes.txt"]


def test_the_doctor_reports_this_machine(directory):
    report = subprocess.check_output([sys.executable, "-m", "tegula", "doctor"], text=True)
    assert all(text in report for text in (toolkit.find_ptxas(), str(directory), "'auto' is"))
    assert not directory.exists()


def test_the_doctor_says_what_is_missing(directory, monkeypatch, capsys):
    directory.write_text("a file")
    monkeypatch.setattr(toolkit, "find_program", lambda name: None)
    monkeypatch.setattr(toolkit, "find_ptxas", toolkit.find_ptxas.__wrapped__)
    assert main(["doctor"]) == 1
    report = capsys.readouterr().out
    assert "pip install nvidia-cuda-nvcc" in report
    assert "cannot be written; set TEGULA_CACHE_DIR" in report


def test_a_foreign_file_with_the_name_of_an_entry_stays_and_takes_no_room(directory, monkeypatch):
    monkeypatch.setenv("TEGULA_CACHE_MAX_MB", "1")
    foreign = {key("large"): bytes(2**21), key("empty"): b"", f"{key(9)}.x.partial": b"download"}
    for name, content in foreign.items():
        (cache.make_directory() / name).write_bytes(content)
        os.utime(directory / name, (0, 0))
    for number in range(4):
        cache.store(key(number), {"title": ""}, bytes(300_000))
    assert len(cache.files()) == 3
    assert main(["cache", "clear"]) == 0
    assert {path.name: path.read_bytes() for path in directory.iterdir()} == foreign
