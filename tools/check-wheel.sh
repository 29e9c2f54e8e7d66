#!/usr/bin/env bash
# Runs the README's example from a wheel, in a root that has glibc 2.28, Python and nothing else.
#
#   tools/check-wheel.sh WHEEL [REQUIREMENT...]
#
# Run tools/build-wheels.sh first. The requirements can choose a build of torch.
set -euo pipefail
wheel=$(realpath "$1")
shift
cd "$(dirname "$0")/.."

[[ $wheel =~ -cp3([0-9]+)- ]]
root=$(mktemp --directory)
trap 'rm -rf --one-file-system "$root"' EXIT
mkdir "$root"/{dev,proc,tmp}
cp -a build/wheels/glibc/x86_64-conda-linux-gnu/sysroot/lib64/. "$root/lib64"
# It is torch that needs libstdc++.
micromamba create --quiet --yes --prefix "$root/python" --channel conda-forge \
  "python=3.${BASH_REMATCH[1]}" pip libstdcxx
cp -a "$root"/python/lib/lib{stdc++,gcc_s}.so* "$root/lib64"
"$root/python/bin/python" -m pip install --quiet --no-compile "$wheel[torch]" "$@"

awk '/^```python/ { inside = 1; next } inside && /^```/ { exit } inside' README.md \
  > "$root/example.py"
cat >> "$root/example.py" <<'PYTHON'

import os

torch.testing.assert_close(z.double(), x.double() @ y.double(), rtol=2**-8, atol=1e-3)
with tegula.simulating("sm_90a"):
    torch.testing.assert_close(tegula.ops.softmax(x[:4].float()), x[:4].float().softmax(-1))
print("The example is right on", os.confstr("CS_GNU_LIBC_VERSION"), "with torch", torch.__version__)
PYTHON

# The mounts belong to a namespace of their own, and so are gone before the root is removed.
unshare --map-root-user --mount bash -c '
  mount --rbind /dev "$0/dev" && mount --rbind /proc "$0/proc" &&
  exec env -i HOME=/tmp "$(command -v chroot)" "$0" /python/bin/python /example.py' "$root"
