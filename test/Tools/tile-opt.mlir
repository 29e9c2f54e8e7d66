// The pipeline goes on from any of its passes, and leaves its own output alone.
// RUN: tile-opt %s --tile-compile=target=sm_90a -o %t.whole
// RUN: tile-opt %t.whole --tile-compile | diff %t.whole -
// RUN: tile-opt %s --tile-compile="target=sm_90a stop-after=tile-lower-rasterize#2" -o %t.part
// RUN: FileCheck %s --check-prefix=PART < %t.part
// RUN: tile-opt %t.part --tile-async-store --tile-compile | diff %t.whole -
// PART: tile.after = "tile-lower-rasterize#2"

// RUN: not tile-opt %t.part --tile-compile=target=sm_80 2>&1 | FileCheck %s --check-prefix=OTHER
// OTHER: the module is lowered for "sm_90a", up to tile-lower-rasterize#2, so it cannot be compiled for sm_80
// RUN: not tile-opt %t.part --tile-compile=stop-after=tile-simplify 2>&1 | FileCheck %s --check-prefix=LATE
// LATE: these options come too late
// RUN: not tile-opt %s --tile-compile="target=cpu stop-after=tile-pipeline" 2>&1 | FileCheck %s --check-prefix=LACKS
// LACKS: the pipeline for cpu has no pass 'tile-pipeline'

// A pass out of its turn has skipped others, so the pipeline cannot go on from it.
// RUN: not tile-opt %t.part --tile-allocate-shared --tile-compile 2>&1 | FileCheck %s --check-prefix=SKIPPED
// SKIPPED: error: {{.*}}pipeline

// RUN: not tile-opt %t.whole --convert-tile-to-nvvm 2>&1 | FileCheck %s --check-prefix=TWICE
// TWICE: the module has been converted already
// RUN: not tile-opt %s --convert-linalg-to-tile=target=sm_90a --convert-tile-to-cpu --emit=ptx 2>&1 \
// RUN:   | FileCheck %s --check-prefix=CPU
// CPU: cpu has no PTX
// RUN: echo | not tile-opt --tile-compile=target=sm_90a --emit=ptx 2>&1 | FileCheck %s --check-prefix=EMPTY
// EMPTY: the module has no kernel
// RUN: not tile-opt %s --emit=ptx --emit-bytecode 2>&1 | FileCheck %s --check-prefix=BYTECODE
// BYTECODE: cannot go with --emit

// RUN: not tile-opt %s --load-pass-plugin=mine.so 2>&1 | FileCheck %s --check-prefix=PLUGIN
// PLUGIN: a plugin cannot be loaded{{.*}}--load-python-pass
// RUN: tile-opt --help | FileCheck %s --check-prefix=HELP --implicit-check-not=-plugin --implicit-check-not=--amdgpu
// HELP: --load-python-pass
// RUN: tile-opt --show-dialects | FileCheck %s --check-prefix=DIALECTS
// DIALECTS: linalg,{{.*}}tile

// Upstream's passes prepare input too.
// RUN: tile-opt %s --inline --linalg-generalize-named-ops --linalg-fuse-elementwise-ops \
// RUN:   --one-shot-bufferize=bufferize-function-boundaries --buffer-results-to-out-params=modify-public-functions \
// RUN:   --canonicalize | tile-run - --target=cpu 2 1 0 | FileCheck %s --check-prefix=UPSTREAM
// UPSTREAM: 64x64xfloat16
// UPSTREAM-NEXT{LITERAL}: [[129.0, 129.0,

func.func @f(%a: tensor<64x64xf16>, %b: tensor<64x64xf16>) -> tensor<64x64xf16> {
  %c = linalg.matmul ins(%a, %b : tensor<64x64xf16>, tensor<64x64xf16>) outs(%b : tensor<64x64xf16>) -> tensor<64x64xf16>
  return %c : tensor<64x64xf16>
}
