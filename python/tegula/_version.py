"""Tegula's release, and the oldest one of torch that it works with."""

__version__ = "0.1.0"

#: The extra in pyproject.toml says the same.
OLDEST_TORCH = (2, 9)


def why_too_old(torch_version: str) -> str | None:
    if tuple(map(int, torch_version.split(".")[:2])) >= OLDEST_TORCH:
        return None
    oldest = ".".join(map(str, OLDEST_TORCH))
    return (
        f"Tegula needs torch {oldest} or later, and this is {torch_version}; upgrade it with: "
        f"pip install 'torch>={oldest}'"
    )
