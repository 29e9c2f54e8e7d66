// RUN: tile-opt %s --tile-stage-stores | FileCheck %s --implicit-check-not=tile.copy

#mma = #tile.layout<registers = [d1(2, 1), d0(2, 8), d1(8, 8)], threads = [d1(4, 2), d0(8, 1), d0(4, 16)]>
#rows = #tile.layout<registers = [d1(8, 1), d0(4, 16)], threads = [d1(8, 8), d0(16, 1)]>
#large = #tile.layout<registers = [d1(2, 1), d0(2, 8), d1(32, 8)], threads = [d1(4, 2), d0(8, 1), d0(4, 16)]>
!tensor = memref<?x256xf16>

module attributes {tile.target = "sm_90a"} {

// CHECK-LABEL: @an_accumulator_leaves_through_shared_memory(
// CHECK: %[[S:.*]] = tile.alloc "C (staged)" : memref<64x64xf16, #tile.shared<swizzle = 128>>
// CHECK: tile.store %{{.*}}, %[[S]]{{ ?}}[%i, %j]
// CHECK: %[[TO:.*]] = tile.slice %arg0{{ ?}}[%bx, %{{.*}}] dims [0, 1] : {{.*}} -> !tile.region<64x64xf16>
// CHECK: tile.copy %[[S]] to %[[TO]]
// EXAMPLE: --tile-stage-stores
func.func @an_accumulator_leaves_through_shared_memory(%C: !tensor {tile.aligned, tile.name = "C"}, %v: f16, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    tile.parallel (%i, %j) in (64, 64) attributes {layout = #mma} {
      %row = arith.addi %x, %i : i32
      tile.store %v, %C[%row, %j] : !tensor
    }
  }
  return
}

// CHECK-LABEL: @whole_rows_leave_directly(
// CHECK: tile.store %{{.*}}, %arg0
func.func @whole_rows_leave_directly(%C: !tensor {tile.aligned, tile.name = "C"}, %v: f16, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    tile.parallel (%i, %j) in (64, 64) attributes {layout = #rows} {
      tile.store %v, %C[%i, %j] : !tensor
    }
  }
  return
}

// CHECK-LABEL: @a_scatter_is_no_rectangle(
// CHECK: tile.store %{{.*}}, %arg0
func.func @a_scatter_is_no_rectangle(%C: !tensor {tile.aligned, tile.name = "C"}, %v: f16, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    tile.parallel (%i, %j) in (64, 64) attributes {layout = #mma} {
      %row = arith.muli %n, %i : i32
      tile.store %v, %C[%row, %j] : !tensor
    }
  }
  return
}

// CHECK-LABEL: @an_update_in_place_is_left_alone(
// CHECK: tile.store %{{.*}}, %arg0
func.func @an_update_in_place_is_left_alone(%C: !tensor {tile.aligned, tile.name = "C"}, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    tile.parallel (%i, %j) in (64, 64) attributes {layout = #mma} {
      %v = tile.load %C[%i, %j] : !tensor
      %twice = arith.addf %v, %v : f16
      tile.store %twice, %C[%i, %j] : !tensor
    }
  }
  return
}

// CHECK-LABEL: @a_large_tile_does_not_grow_the_kernel(
// CHECK: tile.store %{{.*}}, %arg0
func.func @a_large_tile_does_not_grow_the_kernel(%C: !tensor {tile.aligned, tile.name = "C"}, %v: f16, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    tile.parallel (%i, %j) in (64, 256) attributes {layout = #large} {
      tile.store %v, %C[%i, %j] : !tensor
    }
  }
  return
}

// CHECK-LABEL: @but_it_takes_the_place_of_a_dead_buffer(
// CHECK: tile.alloc "C (staged)"
// CHECK: tile.copy
func.func @but_it_takes_the_place_of_a_dead_buffer(%C: !tensor {tile.aligned, tile.name = "C"}, %v: f16, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : memref<64x256xf16, #tile.shared>
    tile.fill %s, %v : memref<64x256xf16, #tile.shared>
    tile.parallel (%i, %j) in (64, 256) attributes {layout = #large} {
      tile.store %v, %C[%i, %j] : !tensor
    }
  }
  return
}

}
