"""Puts the C source together, and writes it and its header."""

import os
from collections.abc import Iterator, Mapping
from importlib import resources
from pathlib import Path

from tegula._compiler import targets
from tegula._compiler.chips import CHIPS
from tegula._drivers import cuda_driver
from tegula._export import checks, plans, spelling
from tegula._export.interface import MARK, Interface
from tegula._export.spelling import boolean, string
from tegula._launch import plan, workspaces
from tegula._launch.accesses import accesses_of
from tegula._runtime import archive
from tegula._runtime.archive import SavedProgram
from tegula._support import files
from tegula._support.files import UserPath

#: Each builds on those before it. A source holds them all, so that it needs no other file.
_RUNTIME = ("arithmetic.h", "arguments.h", "launches.h", "calls.h")
_FUNCTIONS = """\
struct {prefix}_kernel {{
  Code code;
}};

const char *{prefix}_error(void) {{ return failure.message; }}

CUresult {prefix}_load({prefix}_kernel **result) {{
  forget_failure();
  {prefix}_kernel *kernel = calloc(1, sizeof *kernel);
  if (kernel)
    acquire(&kernel->code, chips, {count}, {listing});
  else
    fail(CUDA_ERROR_OUT_OF_MEMORY, "the host has no memory left");
  if (kernel && failure.status) {{
    release(&kernel->code);
    free(kernel);
  }}
  *result = failure.status ? NULL : kernel;
  return failure.status;
}}

CUresult {prefix}_unload({prefix}_kernel *kernel) {{
  forget_failure();
  if (kernel)
    release(&kernel->code);
  free(kernel);
  return failure.status;
}}

CUresult {prefix}_launch({parameters}) {{
  forget_failure();
  Argument arguments[ARGUMENTS + 1];
{statements}  return call(kernel ? &kernel->code : NULL, stream, arguments);
}}
"""


def runtime_file(name: str) -> str:
    return (resources.files(__package__) / "runtime" / name).read_text(encoding="utf-8")


def _constants(programs: Mapping[str, SavedProgram], interface: Interface) -> str:
    variants = [x.launches for each in programs.values() for x in each.variants.values()]
    counts = {
        "MOST_DIMENSIONS": [len(each.shape or ()) for each in interface.parameters],
        "MOST_LAUNCHES": list(map(len, variants)),
        "MOST_PARAMETERS": [len(x["parameters"]) for launches in variants for x in launches],
    }
    listed = ", ".join(f"{name} = {max([1, *values])}" for name, values in counts.items())
    return (
        f"enum {{ ASSEMBLER_VERSION = {cuda_driver.ASSEMBLER_VERSION} }};\n"
        f"enum {{ ARGUMENTS = {len(interface.parameters)}, {listed} }};\n"
    )


def _chips(programs: Mapping[str, SavedProgram], interface: Interface) -> Iterator[str]:
    """The definitions that lead up to the array `chips`."""
    images: dict[bytes, str] = {}
    rows = []
    for name, program in programs.items():
        chip, variants = CHIPS[name], []
        for kind in archive.VARIANTS:
            if (compiled := program.variants.get(kind)) is None:
                variants.append(f"{{.why_missing = {string(program.why_no(kind))}}}")
                continue
            stem = f"{name}_{kind}"
            yield plans.definitions(stem, compiled.launches, chip, interface)
            cubin = images.setdefault(compiled.binary, f"{stem}_cubin")
            ptx = images.setdefault(compiled.ptx.encode() + b"\0", f"{stem}_ptx")
            count = len(compiled.launches)
            variants.append(f"{{NULL, {cubin}, {ptx}, {count}, {stem}_functions, {stem}_plan}}")
        has_maps = plan.has_tensor_maps(program.compiled.launches)
        listed = ",".join(f"\n        {each}" for each in variants)
        flags = f"{boolean(chip.is_portable)}, {boolean(has_maps)}"
        rows.append(f"    {{{chip.version}, {flags}, {{{listed}}}}},\n")
    yield from (spelling.byte_array(name, content) for content, name in images.items())
    yield f"static const Chip chips[] = {{\n{''.join(rows)}}};\n"


def _source(programs: Mapping[str, SavedProgram], interface: Interface) -> str:
    prefix = interface.prefix
    parameters = [f"const {prefix}_kernel *kernel", "CUstream stream"]
    parameters += [f"{each.c_type} {each.variable}" for each in interface.given]
    functions = _FUNCTIONS.format(
        prefix=prefix,
        count=len(programs),
        listing=string(", ".join(programs)),
        parameters=",".join(f"\n    {each}" for each in parameters),
        statements="".join(f"  {each}\n" for each in checks.statements(interface)),
    )
    parts = [f'{MARK}\n\n#include "{prefix}.h"\n', _constants(programs, interface)]
    return "\n".join(
        [*parts, *map(runtime_file, _RUNTIME), *_chips(programs, interface), functions]
    )


def _require_replaceable(path: Path) -> None:
    if not path.is_file():
        return
    with path.open("rb") as file:
        if MARK.encode() not in file.readline(2 * len(MARK)):
            raise ValueError(
                f"{path} exists, and `tegula export` did not write it; choose another folder, or "
                "another name with --name"
            )


def export(saved: UserPath, directory: UserPath, name: str | None = None) -> list[Path]:
    """Gives the paths of the header and the source. `name` starts theirs, and the functions'."""
    if name is not None and name != spelling.plain(name):
        raise ValueError(f"{name!r} cannot start a name in C; try {spelling.plain(name)!r}")
    found = archive.programs_in(saved, targets.is_nvidia)
    if not found:
        raise ValueError(
            f"{saved} has no code for NVIDIA's GPUs, which is all that C can launch; save it with "
            "targets such as ['sm_80', 'sm_90a']"
        )
    programs = {chip: found[chip] for chip in sorted(found, key=targets.capability_of)}
    func = next(iter(programs.values())).func
    launches = [x for each in programs.values() for x in each.compiled.launches]
    variants = [x for each in programs.values() for x in each.variants.values()]
    added = workspaces.parameters_of(x for each in variants for x in each.launches)
    parameters = (*func._parameters, *added)
    accesses = accesses_of(launches, parameters, func._declared, func._returned)
    # Any variant may use a workspace.
    accesses = accesses._replace(
        used=accesses.used.union(range(len(func._parameters), len(parameters)))
    )
    interface = Interface(func, parameters, accesses, name or spelling.plain(func.name))
    texts = {"h": interface.header(list(programs)), "c": _source(programs, interface)}
    paths = [Path(os.path.expanduser(directory), f"{interface.prefix}.{kind}") for kind in texts]
    for path in paths:
        _require_replaceable(path)
    for path, text in zip(paths, texts.values(), strict=True):
        files.write(path, text)
    return paths
