"""Saves a kernel for several chips in one file, and loads it without compiling.

The file is a ZIP archive of `manifest.json` and the code. docs/deployment.md gives the format.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import io
import itertools
import json
import os
import re
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

from tegula._compiler import backends, targets
from tegula._compiler.pipeline import Compiled, Request
from tegula._compiler.program import CompiledProgram
from tegula._compiler.remarks import Remark
from tegula._drivers import cuda_driver, hip_driver
from tegula._errors import CompileError
from tegula._ir.core import native
from tegula._launch.launcher import Launcher
from tegula._runtime import signatures
from tegula._runtime.manifest import Refusal, check_signature, check_variant
from tegula._support import files
from tegula._support.files import UserPath
from tegula._version import __version__

_FORMAT, _VERSION = "tegula kernel", 1
_MANIFEST = "manifest.json"
#: For the file, and again for all that is unpacked from it for one chip.
_MOST_BYTES = 64 << 20
#: JSON takes many times its own size once it is parsed.
_MOST_MANIFEST_BYTES = 8 << 20
#: From the one that relies on most to the one that relies on least.
VARIANTS = ("aligned", "general", "unrestricted")
#: No kernel uses these, and virtual machines on one model of processor differ in them.
_SYSTEM_FEATURES = {"cldemote", "clflushopt", "clwb", "clzero", "enqcmd", "fsgsbase", "hreset"}
_SYSTEM_FEATURES |= {"invpcid", "kl", "lwp", "movdir64b", "movdiri", "mwaitx", "pconfig", "pku"}
_SYSTEM_FEATURES |= {"ptwrite", "rdpid", "rdpru", "rdrnd", "rdseed", "rtm", "serialize", "sgx"}
_SYSTEM_FEATURES |= {"shstk", "tsxldtrk", "uintr", "waitpkg", "wbnoinvd", "widekl", "xsavec"}
_SYSTEM_FEATURES |= {"xsaveopt", "xsaves"}
#: zipfile raises most of these, depending on which byte is wrong.
_DAMAGE: tuple[type[Exception], ...] = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    OSError,
    RuntimeError,
    LookupError,
    ValueError,
)
_DAMAGE += (TypeError, AttributeError, ArithmeticError, struct.error)


def _host_features() -> set[str]:
    features = native.describe_host().partition(" ")[2].split(",")
    return {each[1:] for each in features if each.startswith("+")} - _SYSTEM_FEATURES


def as_saved(program: CompiledProgram, chip: str) -> CompiledProgram:
    """Compiled again with only the last part of each path, for its code and messages to cite."""

    def shorten(found: re.Match[str]) -> str:
        # With the dots, no file of the same name on the reader's machine is taken for the source.
        return f'".../{found[1].rpartition("/")[2]}"{found[2]}' if found[2] else found[0]

    traced = re.sub(r'"([^"]*)"(:\d+:\d+)?', shorten, program.func._ir)
    return program.for_target(chip, dataclasses.replace(program.func, _ir=traced))


def _pack_variant(compiled: Compiled, stem: str, members: dict[bytes, str]) -> dict[str, Any]:
    """Gives the manifest's entry, and names the code in `members` unless it is there already."""
    entry: dict[str, Any] = {
        "launches": compiled.launches,
        "remarks": [(each.file, each.line, each.message) for each in compiled.remarks],
        "remark_data": [(each.name, each.kind, each.fields) for each in compiled.remarks],
        "assembler_log": re.sub(r".*Compile time.*\n", "", compiled.assembler_log),
    }
    code = {"binary": compiled.binary, "assembly": compiled.ptx.encode()}
    for part, content in code.items():
        if content:
            entry[part] = members.setdefault(content, f"{stem}.{part}")
    return entry


def _pack_target(program: CompiledProgram, members: dict[bytes, str]) -> dict[str, Any]:
    chip, request = program.target, program.request
    if request.is_simulated:
        raise ValueError(
            f"'{request.name}' names threads, so the CPU only simulates it; save it for a GPU"
        )
    first = "general" if chip == "cpu" else "aligned"
    entry: dict[str, Any] = {first: _pack_variant(program.compiled, f"{chip}/{first}", members)}

    def add(name: str, wanted: Request) -> bool:
        try:
            entry[name] = _pack_variant(program.variant(wanted), f"{chip}/{name}", members)
        except CompileError as error:
            # As when the kernel insists on TMA.
            entry[f"why_no_{name}"] = str(error)
        return name in entry

    if chip == "cpu":
        entry["features"] = sorted(_host_features())
    else:
        general = dataclasses.replace(request, aligned=())
        request = general if add("general", general) else request
        request = request if targets.is_spirv(chip) else request.with_switch("split_grid")
    tensors = [n for n, each in enumerate(program.func._parameters) if each.shape is not None]
    add("unrestricted", dataclasses.replace(request, aliased=tuple(tensors)))
    return entry


def save(
    launcher: Launcher, path: UserPath, wanted: Iterable[targets.Target] | targets.Target
) -> None:
    program = launcher.program
    program.require_ir("save it again")
    if wanted is None or isinstance(wanted, str | Mapping):
        wanted = [wanted or program.target]
    chips = dict.fromkeys(map(targets.resolve, wanted))
    if not chips:
        raise ValueError("targets is empty; name at least one chip, such as 'sm_90a'")
    members: dict[bytes, str] = {}
    manifest = {
        "format": _FORMAT,
        "version": _VERSION,
        "made_by": __version__,
        "signature": signatures.encode(program.func),
        "out_idx": launcher.declared_out_idx,
        "targets": {chip: _pack_target(as_saved(program, chip), members) for chip in chips},
    }
    content = _zipped({json.dumps(manifest).encode(): _MANIFEST, **members})
    try:
        for chip in chips:
            _read(content, chip)
    except Refusal as refusal:
        raise ValueError(f"cannot save {path}, as it would not load: {refusal}") from None
    files.write(path, content)


def _zipped(members: Mapping[bytes, str]) -> bytes:
    """It holds no dates, so that equal kernels give equal files."""
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for content, name in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def _check_size(what: str, count: int, limit: int) -> None:
    if count > limit:
        raise Refusal(f"{what} is larger than the limit of {limit >> 20} MiB")


class _Reader:
    """A few bytes of a ZIP archive can unpack to gigabytes, whatever size it states."""

    def __init__(self, content: bytes) -> None:
        _check_size("the file", len(content), _MOST_BYTES)
        self._archive, self._unpacked = zipfile.ZipFile(io.BytesIO(content)), 0

    def read(self, name: str) -> bytes:
        member = self._archive.getinfo(name)
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError(f"{name} is neither stored nor deflated")
        if name == _MANIFEST:
            _check_size("its manifest", member.file_size, _MOST_MANIFEST_BYTES)
        self._unpacked += member.file_size
        _check_size("its code", self._unpacked, _MOST_BYTES)
        with self._archive.open(member) as file:
            return file.read(member.file_size + 1)


def _choose(stored: Sequence[str], target: targets.Target) -> str:
    if target in (None, "auto"):
        target = os.environ.get("TEGULA_TARGET") or "auto"
    listing = f"it has code for {', '.join(stored)}"
    if target not in targets.CURRENT:
        if (chip := targets.resolve(target)) not in stored:
            raise Refusal(f"{listing}, but not for {chip}")
        return chip
    on_nvidia = [x for x in stored if targets.is_nvidia(x) and target in ("auto", "cuda")]
    on_amd = list(filter(targets.is_amd, stored))
    on_cpu = ["cpu"] * (target == "auto" and "cpu" in stored)
    # A GPU that Tegula cannot use at all does not stand in the CPU's way.
    if on_cpu and (not on_amd + on_nvidia or targets.resolve("auto") == "cpu"):
        return "cpu"
    if on_amd + on_nvidia and (present := hip_driver.current_chip()):
        if present not in on_amd:
            raise Refusal(f"{listing}, and this GPU is {present}; save it for that too")
        return present
    on_gpu = on_nvidia + on_amd * (target != "cuda")
    if on_gpu and target in ("auto", "cuda") and (capability := cuda_driver.current_capability()):
        fitting = [chip for chip in on_nvidia if targets.runs_on(chip, capability)]
        if not fitting:
            raise Refusal(f"{listing}, and this GPU is sm_{capability}; save it for that too")
        return max(fitting, key=targets.capability_of)
    if not on_gpu and target == "auto" and (portable := set(filter(targets.is_spirv, stored))):
        return "webgpu" if "webgpu" in portable else portable.pop()
    if not on_gpu:
        raise Refusal(f"{listing}, but not for {'this machine' if target == 'auto' else target}")
    return on_gpu[0]


def _unpack_variant(archive: _Reader, entry: Mapping[str, Any]) -> Compiled:
    texts = entry["remarks"]
    # The files of Tegula 0.1 have only the texts.
    data = entry.get("remark_data", [()] * len(texts))
    return Compiled(
        launches=entry["launches"],
        remarks=[Remark(*text, *rest) for text, rest in zip(texts, data, strict=True)],
        llvm="",
        ptx=archive.read(entry["assembly"]).decode() if "assembly" in entry else "",
        assembler_log=entry["assembler_log"],
        binary=archive.read(entry["binary"]),
    )


def _manifest_of(archive: _Reader) -> dict[str, Any]:
    manifest = json.loads(archive.read(_MANIFEST))
    if manifest["format"] != _FORMAT:
        raise ValueError(f"its format is {manifest['format']!r}")
    if manifest["version"] != _VERSION:
        raise Refusal(
            f"it is in version {manifest['version']} of the format, and Tegula {__version__} "
            f"reads version {_VERSION}"
        )
    return manifest


class SavedProgram(CompiledProgram):
    """It has the code, but not the IR that the code was compiled from."""

    def __init__(self, content: bytes, target: targets.Target) -> None:
        archive = _Reader(content)
        manifest = _manifest_of(archive)
        chip = _choose(list(manifest["targets"]), target)
        entry = manifest["targets"][chip]
        features = entry["features"] if chip == "cpu" else ()
        if missing := sorted(set(features) - _host_features()):
            raise Refusal(
                f"its code for the CPU may use {', '.join(missing)}, which this processor lacks; "
                "save it on a processor like this one"
            )
        func = signatures.decode(manifest["signature"])
        check_signature(func)
        self._content, self._entry = content, entry
        self._why_no_general = None if "general" in entry else entry["why_no_general"]
        self.variants = {x: _unpack_variant(archive, entry[x]) for x in VARIANTS if x in entry}
        for variant in self.variants.values():
            check_variant(variant, func._parameters, chip)
        super().__init__(func, chip)
        self.out_idx = manifest["out_idx"]
        # A file that lacks this variant fails here, and not at its first call.
        _ = self.compiled

    def __reduce__(self) -> tuple[Any, ...]:
        return SavedProgram, (self._content, self.target)

    def _compile(self, request: Request) -> Compiled:
        if request.aliased or "split_grid" in request.switches:
            return self.variants.get("unrestricted") or self._refuse_call(request)
        if self.target != "cpu" and request.aligned == self.request.aligned:
            return self.variants["aligned"]
        return self.variants["general"]

    def why_no(self, variant: str) -> str:
        return str(self._entry.get(f"why_no_{variant}", "save it again from its source"))

    def _name_at(self, position: int) -> str:
        return self.func._parameters[position].name

    def _refuse_call(self, request: Request) -> NoReturn:
        names = " and ".join(f"'{self._name_at(position)}'" for position in request.aliased)
        is_long = "split_grid" in request.switches
        problem = "the grid is too long for one launch" if is_long else f"{names} overlap"
        reason = self.why_no("unrestricted")
        raise ValueError(f"{problem}, and '{self.name}' was not saved for that: {reason}")

    def request_for(self, aligned: tuple[int, ...], aliased: tuple[int, ...]) -> Request:
        unaligned = [n for n in self.request.aligned if n not in aligned]
        if unaligned and self._why_no_general:
            too_large = ", 2 GiB or larger," if targets.is_amd(self.target) else ", too long,"
            raise ValueError(
                f"'{self._name_at(unaligned[0])}' is empty{too_large} or not aligned to 16 bytes, "
                f"and this kernel could not be saved for that: {self._why_no_general}"
            )
        return super().request_for(aligned, aliased)

    def require_ir(self, purpose: str) -> NoReturn:
        raise ValueError(
            f"'{self.name}' was loaded from a file, which holds too little to {purpose}; "
            "compile it from its source"
        )

    @functools.cached_property
    def asm(self) -> Mapping[str, Any]:
        backend, compiled = backends.backend_for(self.target), self.compiled
        stages = {backend.ASSEMBLY_STAGE: compiled.ptx, backend.BINARY_STAGE: compiled.binary}
        return {stage: code for stage, code in stages.items() if stage and code}


def _read(content: bytes, target: targets.Target) -> Launcher:
    program = SavedProgram(content, target)
    return Launcher(program, program.out_idx)


@contextlib.contextmanager
def _opened(path: UserPath) -> Iterator[bytes]:
    """Gives the content, and names the file in what goes wrong with it."""
    with open(os.path.expanduser(path), "rb") as file:
        # In pieces, since a read allocates all that it may return, and a pipe has no size.
        pieces = iter(functools.partial(file.read, 1 << 20), b"")
        content = b"".join(itertools.islice(pieces, (_MOST_BYTES >> 20) + 1))
    try:
        yield content
    except Refusal as refusal:
        raise ValueError(f"cannot load {path}: {refusal}") from None
    except _DAMAGE as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{path} is damaged, or is not a saved kernel: {reason}") from error


def load(path: UserPath, target: targets.Target) -> Launcher:
    if target not in (None, *targets.CURRENT):
        target = targets.resolve(target)
    with _opened(path) as content:
        return _read(content, target)


def programs_in(path: UserPath, is_wanted: Callable[[str], bool]) -> dict[str, SavedProgram]:
    """By the names of their chips."""
    with _opened(path) as content:
        chips = filter(is_wanted, _manifest_of(_Reader(content))["targets"])
        return {chip: SavedProgram(content, chip) for chip in chips}
