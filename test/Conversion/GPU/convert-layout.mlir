// RUN: sed s/CHIP/sm_90a/ %s | tile-opt --convert-tile-to-nvvm \
// RUN:   | FileCheck %s --check-prefixes=CHECK,NVVM --implicit-check-not=shfl
// RUN: sed s/CHIP/gfx942/ %s | tile-opt --convert-tile-to-rocdl \
// RUN:   | FileCheck %s --check-prefixes=CHECK,ROCDL --implicit-check-not=bpermute

// Lanes trade places, and pairs of halves stay together, so one word makes the whole move.
#before = #tile.layout<registers = [d1(2, 1)], threads = [d1(4, 2), d0(16, 1)]>
#after = #tile.layout<registers = [d1(2, 1)], threads = [d0(8, 1), d1(4, 2), d0(2, 8)]>
!before = !tile.fragment<16x8xf16, #before>
!after = !tile.fragment<16x8xf16, #after>

module attributes {tile.target = "CHIP"} {

// CHECK-LABEL: llvm.func @tegula_k(
// CHECK: llvm.bitcast {{.*}} : vector<2xf16> to i32
// NVVM: nvvm.shfl.sync idx
// ROCDL: rocdl.ds_bpermute
// CHECK: llvm.bitcast {{.*}} : i32 to vector<2xf16>
func.func @k(%A: memref<16x8xf16>, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 64 {
    %f = tile.alloc "f" : !before
    %g = tile.alloc "g" : !after
    tile.parallel (%i, %j) in (16, 8) attributes {layout = #before} {
      %v = tile.load %A[%i, %j] : memref<16x8xf16>
      tile.store %v, %f[%i, %j] : !before
    }
    tile.convert_layout %f to %g : !before to !after
    tile.parallel (%i, %j) in (16, 8) attributes {layout = #after} {
      %v = tile.load %g[%i, %j] : !after
      tile.store %v, %A[%i, %j] : memref<16x8xf16>
    }
  }
  return
}

}
