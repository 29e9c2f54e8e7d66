#!/usr/bin/env bash
# Installs whichever of the system packages that the build needs are missing.
#
#   --lint     also clang-format and clang-tidy
#   --test     also a Vulkan driver for the CPU, and the tools for SPIR-V
#   --dry-run  only print the missing packages
#
# MLIR_DIR names another installation of MLIR 22, and PYTHON the interpreter to build for.
set -euo pipefail

lint=false test=false dry_run=false
for argument in "$@"; do
  case $argument in
    --lint) lint=true ;;
    --test) test=true ;;
    --dry-run) dry_run=true ;;
    *) echo "usage: $0 [--lint] [--test] [--dry-run]" >&2; exit 2 ;;
  esac
done

has() { command -v "$1" >/dev/null; }

if ! has apt-get || ! has dpkg-query; then
  [[ -n ${MLIR_DIR:-} ]] && exit 0
  cat >&2 <<'TEXT'
Only Debian and Ubuntu are set up automatically. On this system, install:
  - MLIR and LLVM 22, with their static libraries, the NVPTX and AMDGPU back ends, FileCheck
    and split-file
  - for math on AMD's chips, the ROCm device libraries
  - a C++20 compiler (Clang 22 builds fastest), CMake 3.25 or later, Ninja, and optionally ccache
  - the development files of zlib and zstd
  - Python 3.11 or later, with its headers and venv
  - for `make test`, a Vulkan driver and its loader, SPIRV-Cross and SPIRV-Tools
  - for `make lint`, clang-format and clang-tidy 22
Then set MLIR_DIR to MLIR's lib/cmake/mlir, and try again.
TEXT
  exit 1
fi

missing=()
need_packages() {
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
      missing+=("$package")
  done
}
need_command() { has "$1" || missing+=("$2"); }
need_in_python() { "${PYTHON:-python3}" -c "$1" 2>/dev/null || missing+=("$2"); }

[[ -n ${MLIR_DIR:-} ]] ||
  need_packages libmlir-22-dev mlir-22-tools llvm-22-dev llvm-22-tools clang-22 lld-22
need_packages libzstd-dev zlib1g-dev rocm-device-libs
need_command cc gcc
need_command ccache ccache
need_command cmake cmake
need_command ninja ninja-build
need_command git git
need_in_python 'import ensurepip' python3-venv
need_in_python 'import os, sysconfig; os.stat(sysconfig.get_path("include") + "/Python.h")' \
  python3-dev
if $test; then
  need_packages libvulkan1 mesa-vulkan-drivers
  need_command spirv-cross spirv-cross
  need_command spirv-val spirv-tools
fi
if $lint; then
  need_command clang-format-22 clang-format-22
  need_command clang-tidy-22 clang-tidy-22
fi

((${#missing[@]})) || exit 0
if $dry_run; then
  printf '%s\n' "${missing[@]}"
  exit 0
fi

as_root=()
if ((EUID != 0)); then
  has sudo || { echo "As root, run: apt-get update && apt-get install ${missing[*]}" >&2; exit 1; }
  as_root=(sudo)
fi

echo "==> Installing ${missing[*]}"
# One unreachable source fails the update, though the others may have all that is needed.
"${as_root[@]}" apt-get update || true
"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
  apt-get install --yes --no-install-recommends "${missing[@]}" || {
  echo "Could not install: ${missing[*]}" >&2
  echo "If this release has no LLVM 22, install MLIR 22 another way and set MLIR_DIR." >&2
  exit 1
}
