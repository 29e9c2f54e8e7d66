// RUN: tile-opt %s --split-input-file --tile-plan-launch --verify-diagnostics | FileCheck %s

!strided = memref<?x64xf16, strided<[?, 1]>>
!rows = !tile.region<64x64xf16>
!shared = memref<64x64xf16, #tile.shared<swizzle = 128>>

module attributes {tile.target = "sm_90a"} {
// CHECK-LABEL: @only_what_the_kernel_uses(
// CHECK: launch = {
// CHECK-SAME{LITERAL}: grid = [["muli", ["scalar", 4], 2], 1, 1], name = "tegula_a_b"
// CHECK-SAME{LITERAL}: parameters = [{type = "f16", value = ["scalar", 2]},
// CHECK-SAME{LITERAL}: {type = "i64", value = ["address", 1], written = true},
// CHECK-SAME{LITERAL}: {type = "i64", value = ["size", 1, 0]}, {type = "i64", value = ["stride", 1, 0]}]
// CHECK-SAME: shared_bytes = 0 : i64, threads = 32
// EXAMPLE: --tile-plan-launch
func.func @only_what_the_kernel_uses(%unused: !strided, %A: !strided, %v: f16, %w: f16, %n: i32) {
  %c1 = arith.constant 1 : i32
  %c2 = arith.constant 2 : i32
  %blocks = arith.muli %n, %c2 : i32
  tile.kernel "a.b" (%x, %y, %z) in (%blocks, %c1, %c1) threads 32 {
    tile.store %v, %A[%x, %y] : !strided
  }
  return
}

// Equal maps are one parameter, and a tensor that only TMA reaches needs no address.
// CHECK-LABEL: @tensor_maps(
// CHECK: launch = {cluster = [2, 1, 1]
// CHECK-SAME: name = "tegula_k_1"
// CHECK-SAME{LITERAL}: parameters = [{type = "tensor_map", value = {address = ["address", 0], box = [64, 64], element_bytes = 2 : i64, sizes = [["size", 0, 0], 64], strides = [["stride", 0, 0], 1], swizzle = 128 : i64}, written = true}]
func.func @tensor_maps(%A: !strided {tile.aligned}, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 32 attributes {cluster = array<i64: 2, 1, 1>} {
    %c0 = arith.constant 0 : i32
    %s = tile.alloc "s" : !shared
    %first = tile.slice %A[%x, %c0] dims [0, 1] : !strided -> !rows
    %second = tile.slice %A[%y, %c0] dims [0, 1] : !strided -> !rows
    tile.tma_store %s to %first : !shared to !rows
    tile.tma_store %s to %second : !shared to !rows
  }
  return
}

// NVIDIA's driver has the counter.
// CHECK-LABEL: @a_grid_barrier_needs_all_blocks_at_once(
// CHECK: launch = {cooperative = true
// CHECK-SAME{LITERAL}: parameters = [{type = "i32", value = ["scalar", 1]}]
func.func @a_grid_barrier_needs_all_blocks_at_once(%arrivals: memref<1xi32>, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 32 {
    tile.grid_barrier %arrivals : memref<1xi32>
  }
  return
}

// CHECK-LABEL: @a_part_of_a_grid(
// CHECK{LITERAL}: parameters = [{type = "i32", value = ["origin", 1]}]
func.func @a_part_of_a_grid(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 32 {
    %first = tile.grid_origin 1
  }
  return
}
}

// -----

// On the CPU, the kernel counts its own blocks.
// CHECK-LABEL: @on_the_cpu(
// CHECK{LITERAL}: parameters = [{type = "i32", value = ["scalar", 0]}], prints = true}
module attributes {tile.target = "cpu"} {
func.func @on_the_cpu(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 32 {
    tile.print "hello"
  }
  return
}
}

// -----

module attributes {tile.target = "sm_90a"} {
func.func @a_grid_that_the_host_cannot_compute(%v: f32) {
  // expected-error @+1 {{can use only integer arithmetic on sizes and scalar arguments}}
  %n = arith.fptosi %v : f32 to i32
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 32 {
  }
  return
}
}

// -----

module attributes {tile.target = "sm_90a"} {
func.func @an_order_that_is_not_lowered(%n: i32) {
  // expected-error @+1 {{run --tile-lower-block-order first}}
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 32 attributes {raster_group = 4} {
  }
  return
}
}
