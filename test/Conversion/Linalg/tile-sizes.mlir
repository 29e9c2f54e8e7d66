// RUN: tile-opt %s --convert-linalg-to-tile="target=sm_80 tile-sizes=32,64,16" | FileCheck %s
// RUN: tile-opt %s --tile-compile="target=sm_80 tile-sizes=32,64,16 stop-after=tile-check-input" | FileCheck %s
// RUN: not tile-opt %s --convert-linalg-to-tile="target=sm_80 tile-sizes=32,60,16" 2>&1 | FileCheck %s --check-prefix=ODD
// RUN: not tile-opt %s --convert-linalg-to-tile="target=sm_80 tile-sizes=32,64" 2>&1 | FileCheck %s --check-prefix=FEW

// CHECK: tile.gemm {{.*}} : memref<32x16xf16, #tile.shared>, memref<16x64xf16, #tile.shared>, !tile.fragment<32x64xf32>
// FEW: tile-sizes has 2 numbers, and no linalg op has so many loops
func.func @f(%a: memref<256x256xf16>, %c: memref<256x256xf32>) {
  // ODD: tile-sizes.mlir:[[@LINE+1]]:3: error: loop 1 cannot have a tile of 60
  linalg.matmul ins(%a, %a : memref<256x256xf16>, memref<256x256xf16>) outs(%c : memref<256x256xf32>)
  return
}
