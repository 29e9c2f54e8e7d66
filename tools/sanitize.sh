#!/usr/bin/env bash
# Builds the compiler with AddressSanitizer and UBSan into build/sanitize, and runs the lit tests.
# It needs `make build`, and Clang's runtime libraries, which Debian has in libclang-rt-22-dev.
set -euo pipefail
cd "$(dirname "$0")/.."

runtime=$(clang++-22 -print-file-name=libclang_rt.asan-x86_64.so)
[[ -e $runtime ]] || { echo "Install libclang-rt-22-dev first." >&2; exit 1; }

# An environment of its own, which borrows every package but Tegula.
environment=$PWD/build/sanitize/venv
packages() { "$1/bin/python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))'; }
.venv/bin/python -m venv "$environment"
packages .venv > "$(packages "$environment")/borrowed.pth"

flags="-fsanitize=address,undefined -fno-sanitize=vptr -fno-sanitize-recover=all -gline-tables-only"
"$environment/bin/pip" install --quiet --no-build-isolation --no-deps --ignore-installed \
  --config-settings=build-dir=build/sanitize/build --config-settings=install.strip=false \
  --config-settings=cmake.define.CMAKE_CXX_FLAGS="$flags" .

# Python is not instrumented, so the runtime is preloaded. Nor is LLVM, whose allocators would
# otherwise leave memory poisoned that its own code has handed out.
export ASAN_OPTIONS=detect_leaks=0:allow_user_poisoning=0 UBSAN_OPTIONS=print_stacktrace=1
LD_PRELOAD="$runtime $(clang++-22 -print-file-name=libstdc++.so)" \
  "$environment/bin/python" -c 'import lit.main; lit.main.main()' --succinct --verbose test
