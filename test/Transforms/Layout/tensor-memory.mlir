// RUN: tile-opt %s --tile-infer-layouts --tile-allocate-shared | FileCheck %s
// RUN: tile-opt %s --tile-compile --emit=ptx | FileCheck %s --check-prefix=PTX

!shared = memref<128x64xf16, #tile.shared>
!acc = !tile.fragment<128x128xf32>

module attributes {tile.target = "sm_100a"} {

// CHECK-LABEL: @an_accumulator_stays_there_for_its_loop(
// CHECK: tile.kernel {{.*}}scratch
// CHECK: tile.tmem_copy {{.*}} to %[[sums:[^ ]*]] : !tile.fragment{{.*}}
// CHECK-NEXT: scf.for
// CHECK-NEXT: tile.gemm %s, %s, %[[sums]] {mma = #tile.mma<tmem{{.*}}
// CHECK-NEXT: }
// CHECK: tile.tmem_copy %[[sums]] to

// PTX-LABEL: .entry tegula_resident(
// PTX: tcgen05.alloc.cta_group::1{{.*}}, 128;
// PTX: tcgen05.st.sync.aligned.32x32b.x32
// PTX: tcgen05.mma.cta_group::1.kind::f16
// PTX: tcgen05.commit
// PTX: tcgen05.dealloc.cta_group::1{{.*}}, 128;
func.func @an_accumulator_stays_there_for_its_loop(%C: memref<128x128xf32>, %n: i32) {
  tile.kernel "resident" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : !shared
    %acc = tile.alloc "acc" : !acc
    tile.copy %C to %acc : memref<128x128xf32> to !acc
    scf.for %k = %x to %n step %n : i32 {
      tile.gemm %s, %s, %acc {transpose_b} : !shared, !shared, !acc
    }
    tile.copy %acc to %C : !acc to memref<128x128xf32>
  }
  return
}

// CHECK-LABEL: @two_warps_cannot_reach_every_lane(
// CHECK-NOT: tmem
// CHECK: mma = #tile.mma<warp
func.func @two_warps_cannot_reach_every_lane(%n: i32) {
  tile.kernel "narrow" (%x, %y, %z) in (%n, %n, %n) threads 64 {
    %s = tile.alloc "s" : !shared
    %t = tile.alloc "t" : memref<16x64xf16, #tile.shared>
    %acc = tile.alloc "acc" : !tile.fragment<128x16xf32>
    tile.gemm %s, %t, %acc {transpose_b} : !shared, memref<16x64xf16, #tile.shared>, !tile.fragment<128x16xf32>
  }
  return
}

}
