"""What a test can read off a kernel's PTX."""

import re

import tegula


def ptx_of(func, **options):
    return tegula.compile(func, target="sm_90a", **options).asm["ptx"]


def access_bytes(ptx, instruction):
    """The widths of the instructions that start so, such as `ld.global`."""
    found = re.findall(rf"{instruction}[\w.:]*?(?:\.v(\d))?\.[bufs](\d+)\s", ptx)
    return {int(lanes or 1) * int(bits) // 8 for lanes, bits in found}
