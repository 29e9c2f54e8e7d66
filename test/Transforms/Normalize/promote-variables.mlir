// RUN: tile-opt %s --tile-promote-variables | FileCheck %s --implicit-check-not=tile.alloc

!var = memref<i32, #tile.local>

// CHECK-LABEL: @a_load_sees_the_last_store(
// CHECK-NEXT: return %arg1
func.func @a_load_sees_the_last_store(%a: i32, %b: i32) -> i32 {
  %v = tile.alloc "v" : !var
  tile.store %a, %v[] : !var
  tile.store %b, %v[] : !var
  %0 = tile.load %v[] : !var
  return %0 : i32
}

// CHECK-LABEL: @a_loop_carries_what_it_assigns(
// CHECK: %[[SUM:.*]] = scf.for %[[K:.*]] = {{.*}} iter_args(%[[OLD:.*]] = %arg0)
// CHECK:   %[[NEW:.*]] = arith.addi %[[OLD]], %[[K]]
// CHECK:   scf.yield %[[NEW]]
// CHECK: return %[[SUM]]
// EXAMPLE: --tile-promote-variables
func.func @a_loop_carries_what_it_assigns(%a: i32, %n: i32) -> i32 {
  %c1 = arith.constant 1 : i32
  %v = tile.alloc "v" : !var
  tile.store %a, %v[] : !var
  scf.for %k = %c1 to %n step %c1 : i32 {
    %0 = tile.load %v[] : !var
    %1 = arith.addi %0, %k : i32
    tile.store %1, %v[] : !var
  }
  %2 = tile.load %v[] : !var
  return %2 : i32
}

// CHECK-LABEL: @a_loop_does_not_carry_what_it_only_reads(
// CHECK-NOT: iter_args
// CHECK: tile.store %arg1, %arg0
func.func @a_loop_does_not_carry_what_it_only_reads(%A: memref<?xi32>, %n: i32) {
  %c1 = arith.constant 1 : i32
  %v = tile.alloc "v" : !var
  tile.store %n, %v[] : !var
  scf.for %k = %c1 to %n step %c1 : i32 {
    %0 = tile.load %v[] : !var
    tile.store %0, %A[%k] : memref<?xi32>
  }
  return
}

// CHECK-LABEL: @a_branch_without_else_keeps_the_old_value(
// CHECK: %[[V:.*]] = scf.if
// CHECK-NEXT: scf.yield %arg1
// CHECK-NEXT: else
// CHECK-NEXT: scf.yield %arg0
// CHECK: return %[[V]]
func.func @a_branch_without_else_keeps_the_old_value(%a: i32, %b: i32, %p: i1) -> i32 {
  %v = tile.alloc "v" : !var
  tile.store %a, %v[] : !var
  scf.if %p {
    tile.store %b, %v[] : !var
  }
  %0 = tile.load %v[] : !var
  return %0 : i32
}

// CHECK-LABEL: @a_while_loop_carries_it_through_both_regions(
// CHECK: %[[V:.*]] = scf.while (%[[BEFORE:.*]] = %arg0)
// CHECK:   scf.condition(%{{.*}}) %[[BEFORE]]
// CHECK: ^bb0(%[[AFTER:.*]]: i32)
// CHECK:   %[[NEW:.*]] = arith.addi %[[AFTER]], %[[AFTER]]
// CHECK:   scf.yield %[[NEW]]
// CHECK: return %[[V]]
func.func @a_while_loop_carries_it_through_both_regions(%a: i32, %n: i32) -> i32 {
  %v = tile.alloc "v" : !var
  tile.store %a, %v[] : !var
  scf.while : () -> () {
    %0 = tile.load %v[] : !var
    %more = arith.cmpi slt, %0, %n : i32
    scf.condition(%more)
  } do {
    %0 = tile.load %v[] : !var
    %1 = arith.addi %0, %0 : i32
    tile.store %1, %v[] : !var
    scf.yield
  }
  %2 = tile.load %v[] : !var
  return %2 : i32
}

// CHECK-LABEL: @arrays_shared_scalars_and_writes_in_parallel_loops_stay(
// CHECK: tile.alloc "array"
// CHECK: tile.alloc "common"
// CHECK: tile.alloc "scattered"
func.func @arrays_shared_scalars_and_writes_in_parallel_loops_stay(%a: i32) {
  %array = tile.alloc "array" : memref<4xi32, #tile.local>
  tile.store %a, %array[%a] : memref<4xi32, #tile.local>
  %common = tile.alloc "common" : memref<i32, #tile.shared>
  tile.store %a, %common[] : memref<i32, #tile.shared>
  %scattered = tile.alloc "scattered" : !var
  tile.parallel (%i) in (8) {
    tile.store %i, %scattered[] : !var
  }
  return
}
