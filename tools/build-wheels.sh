#!/usr/bin/env bash
# Builds manylinux wheels for glibc 2.28 into dist/, one for each release of Python that is named.
#
# The old glibc and the interpreters come from conda-forge, through micromamba, into build/.
set -euo pipefail
cd "$(dirname "$0")/.."

(($#)) || set -- 3.11 3.12 3.13
command -v micromamba >/dev/null ||
  { echo "This needs micromamba: https://mamba.readthedocs.io" >&2; exit 1; }

environment() {
  local directory=$1
  shift
  [[ -d $directory/conda-meta ]] ||
    micromamba create --quiet --yes --prefix "$directory" --channel conda-forge "$@"
}

work=$PWD/build/wheels
environment "$work/glibc" sysroot_linux-64=2.28
read_requirements='import tomllib
print(*tomllib.load(open("pyproject.toml", "rb"))["build-system"]["requires"], sep="\n")'

for release in "$@"; do
  echo "Building for Python $release"
  environment "$work/$release" "python=$release" pip
  python=$work/$release/bin/python
  "$python" -c "$read_requirements" > "$work/requirements.txt"
  "$python" -m pip install --quiet --root-user-action=ignore \
    --requirement "$work/requirements.txt" auditwheel patchelf
  rm -rf "$work/plain"
  # All releases share one build directory, so only the bindings are compiled again.
  "$python" -m pip wheel --no-build-isolation --no-deps --wheel-dir "$work/plain" \
    -Cbuild-dir=build/manylinux \
    -Ccmake.define.TEGULA_SYSROOT="$work/glibc/x86_64-conda-linux-gnu/sysroot" .

  # auditwheel goes by versions, and a symbol that the old glibc lacks has none.
  lacking=$(nm --dynamic --undefined-only build/manylinux/lib/Bindings/*-"${release/./}"-*.so |
    awk '$1 == "U" && $2 !~ /@|^_?Py/ { print $2 }' |
    grep -vxFf <(nm --dynamic --defined-only --format=just-symbols --without-symbol-versions \
      "$(cc -print-file-name=libz.so)") || true)
  [[ -z $lacking ]] || { echo "Add these to cmake/OldGlibc.c:" $lacking >&2; exit 1; }
  PATH=$work/$release/bin:$PATH auditwheel repair --plat manylinux_2_28_x86_64 --only-plat \
    --wheel-dir dist "$work"/plain/*.whl
done
