// RUN: sed s/CHIP/sm_80/ %s | tile-opt --tile-expand-sparse-gemms | FileCheck %s --check-prefix=KEPT
// RUN: sed s/CHIP/gfx942/ %s | tile-opt --tile-expand-sparse-gemms | FileCheck %s --check-prefix=DENSE
// RUN: sed s/CHIP/sm_80/ %s | tile-opt --tile-compile --emit=ptx | FileCheck %s --check-prefix=PTX

// KEPT-NOT: tile.parallel
// KEPT: tile.gemm {{.*}} sparse(

// DENSE: %[[A:.*]] = tile.alloc "a" : !tile.fragment<16x32xf16>
// DENSE: tile.parallel {{.*}} in (16, 32)
// DENSE: tile.store %{{.*}}, %[[A]] [
// DENSE: tile.gemm %[[A]], %b, %c :

// PTX: mma.sp.sync.aligned.m16n8k32.row.col.f32.f16.f16.f32
module attributes {tile.target = "CHIP"} {
  // EXAMPLE: --tile-expand-sparse-gemms on gfx942
  func.func @product(%C: memref<16x8xf32>) {
    %one = arith.constant 1 : i32
    tile.kernel "k" (%x, %y, %z) in (%one, %one, %one) threads 32 {
      %a = tile.alloc "a" : memref<16x16xf16, #tile.shared>
      %e = tile.alloc "e" : memref<16x2xi16, #tile.shared>
      %b = tile.alloc "b" : memref<32x8xf16, #tile.shared>
      %c = tile.alloc "c" : !tile.fragment<16x8xf32>
      tile.gemm %a, %b, %c sparse(%e : memref<16x2xi16, #tile.shared>)
          : memref<16x16xf16, #tile.shared>, memref<32x8xf16, #tile.shared>, !tile.fragment<16x8xf32>
      tile.copy %c to %C : !tile.fragment<16x8xf32> to memref<16x8xf32>
    }
    return
  }
}
