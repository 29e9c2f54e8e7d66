// RUN: tile-opt %s --tile-stream-k --canonicalize | FileCheck %s

!tensor = memref<64x65536xf16>
!region = !tile.region<64x64xf16>
!shared = memref<64x64xf16, #tile.shared>
!acc = !tile.fragment<64x64xf32>

module attributes {tile.target = "sm_90a"} {
// A block stores its part before it counts itself in, and only the last goes on to the result.
// CHECK-LABEL: @one_deep_tile(
// CHECK-SAME: %[[ARRIVALS:[^: ]*]]: memref<3x132xi32> {{.*}}tile.workspace = "zeroed"
// CHECK-SAME: %[[PARTS:[^: ]*]]: memref<132x8x8x8x8xf32> {{.*}}tile.workspace = "undefined"
// CHECK: tile.kernel {{.*}} attributes {persistent}
// CHECK: tile.gemm
// CHECK: tile.store %{{.*}}, %[[PARTS]]
// CHECK: tile.atomic {{.*}}%[[ARRIVALS]]
// CHECK: scf.if
// CHECK:   tile.load %[[PARTS]]
// CHECK: scf.if
// CHECK-NEXT: tile.copy %acc to %arg1
// EXAMPLE: --tile-stream-k --canonicalize --cse
func.func @one_deep_tile(%A: !tensor, %Out: memref<64x64xf32>) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  %steps = arith.constant 1024 : i32
  tile.kernel "k" (%x, %y, %z) in (%c1, %c1, %c1) threads 128 {
    %a = tile.alloc "a" : !shared
    %acc = tile.alloc "acc" : !acc
    scf.for %k = %c0 to %steps step %c1 : i32 {
      %column = arith.muli %k, %c64 : i32
      %part = tile.slice %A[%c0, %column] dims [0, 1] : !tensor -> !region
      tile.copy %part to %a : !region to !shared
      tile.gemm %a, %a, %acc : !shared, !shared, !acc
    }
    tile.copy %acc to %Out : !acc to memref<64x64xf32>
  }
  return
}

// CHECK-LABEL: @a_depth_that_only_the_call_knows(
// CHECK-NOT: persistent
// CHECK-NOT: tile.atomic
func.func @a_depth_that_only_the_call_knows(%Out: memref<64x64xf32>, %steps: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  tile.kernel "k" (%x, %y, %z) in (%c1, %c1, %c1) threads 128 {
    %a = tile.alloc "a" : !shared
    %acc = tile.alloc "acc" : !acc
    scf.for %k = %c0 to %steps step %c1 : i32 {
      tile.gemm %a, %a, %acc : !shared, !shared, !acc
    }
    tile.copy %acc to %Out : !acc to memref<64x64xf32>
  }
  return
}
}
