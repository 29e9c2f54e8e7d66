// RUN: tile-opt %s --tile-subtile-epilogue | FileCheck %s

#sums = #tile.layout<registers = [d1(2, 1), d0(2, 8), d1(32, 8)], threads = [d1(4, 2), d0(8, 1), d0(8, 16)]>
!tensor = memref<?x256xf16>
!region = !tile.region<128x256xf16>
!result = memref<128x256xf16, #tile.shared<swizzle = 128>>

module attributes {tile.target = "sm_90a"} {
// 35 KiB are left, which hold two of the four subtiles.
// CHECK-LABEL: @subtiles_take_turns(
// CHECK: %[[EVEN:.*]] = tile.alloc "result" : memref<128x64xf16
// CHECK-NEXT: %[[ODD:.*]] = tile.alloc "result" : memref<128x64xf16
// CHECK-NOT: tile.alloc
// CHECK: tile.parallel (%i, %j) in (128, 64)
// CHECK: tile.store %arg1, %[[EVEN]] [%i, %j]
// CHECK: tile.tma_store %[[EVEN]] to
// CHECK: tile.tma_store %[[ODD]] to
// CHECK: tile.tma_store %[[EVEN]] to
// CHECK: %[[LAST:.*]] = tile.slice %arg0{{ ?}}[%bx, %c192_i32{{.*}}] dims [0, 1] : {{.*}} -> !tile.region<128x64xf16>
// CHECK-NEXT: tile.tma_store %[[ODD]] to %[[LAST]]
func.func @subtiles_take_turns(%C: !tensor {tile.aligned}, %v: f16, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  tile.kernel "k" (%x, %y, %z) in (%n, %c1, %c1) threads 256 attributes {persistent} {
    %other = tile.alloc "other" : memref<192x1024xi8, #tile.shared>
    %result = tile.alloc "result" : !result
    tile.parallel (%i, %j) in (128, 256) attributes {layout = #sums} {
      tile.store %v, %result[%i, %j] : !result
    }
    %to = tile.slice %C[%x, %c0] dims [0, 1] : !tensor -> !region
    tile.tma_store %result to %to : !result to !region
  }
  return
}

// CHECK-LABEL: @one_at_a_time(
// CHECK: %[[ONLY:.*]] = tile.alloc "result" : memref<128x64xf16
// CHECK-NOT: tile.alloc
// CHECK-COUNT-4: tile.tma_store %[[ONLY]] to
// EXAMPLE: --tile-subtile-epilogue
func.func @one_at_a_time(%C: !tensor {tile.aligned}, %v: f16, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  tile.kernel "k" (%x, %y, %z) in (%n, %c1, %c1) threads 256 attributes {persistent} {
    %other = tile.alloc "other" : memref<208x1024xi8, #tile.shared>
    %result = tile.alloc "result" : !result
    tile.parallel (%i, %j) in (128, 256) attributes {layout = #sums} {
      tile.store %v, %result[%i, %j] : !result
    }
    %to = tile.slice %C[%x, %c0] dims [0, 1] : !tensor -> !region
    tile.tma_store %result to %to : !result to !region
  }
  return
}

// CHECK-LABEL: @no_room_for_any(
// CHECK: tile.alloc "result" : memref<128x256xf16
func.func @no_room_for_any(%C: !tensor {tile.aligned}, %v: f16, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  tile.kernel "k" (%x, %y, %z) in (%n, %c1, %c1) threads 256 attributes {persistent} {
    %other = tile.alloc "other" : memref<224x1024xi8, #tile.shared>
    %result = tile.alloc "result" : !result
    tile.parallel (%i, %j) in (128, 256) attributes {layout = #sums} {
      tile.store %v, %result[%i, %j] : !result
    }
    %to = tile.slice %C[%x, %c0] dims [0, 1] : !tensor -> !region
    tile.tma_store %result to %to : !result to !region
  }
  return
}

// The result of a block that ends can take the memory of the other buffers.
// CHECK-LABEL: @not_persistent(
// CHECK: tile.alloc "result" : memref<128x256xf16
func.func @not_persistent(%C: !tensor {tile.aligned}, %v: f16, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  tile.kernel "k" (%x, %y, %z) in (%n, %c1, %c1) threads 256 {
    %other = tile.alloc "other" : memref<192x1024xi8, #tile.shared>
    %result = tile.alloc "result" : !result
    tile.parallel (%i, %j) in (128, 256) attributes {layout = #sums} {
      tile.store %v, %result[%i, %j] : !result
    }
    %to = tile.slice %C[%x, %c0] dims [0, 1] : !tensor -> !region
    tile.tma_store %result to %to : !result to !region
  }
  return
}
}
