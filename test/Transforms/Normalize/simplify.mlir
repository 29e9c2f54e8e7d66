// RUN: tile-opt %s --tile-simplify | FileCheck %s

!vector = memref<?xf32>
!shared = memref<64x64xf16, #tile.shared>
!acc = !tile.fragment<64x64xf32>

module attributes {tile.target = "sm_90a"} {

// CHECK-LABEL: @a_guarded_copy_becomes_a_masked_load(
// CHECK-NOT: scf.if
// CHECK: %[[V:.*]] = tile.load %arg0{{.*}} if %arg2
// CHECK-NEXT: tile.store %[[V]], %arg1
func.func @a_guarded_copy_becomes_a_masked_load(%A: !vector, %B: !vector, %p: i1, %n: i32) {
  %zero = arith.constant 0.0 : f32
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    tile.parallel (%i) in (128) {
      scf.if %p {
        %v = tile.load %A[%i] : !vector
        tile.store %v, %B[%i] : !vector
      } else {
        tile.store %zero, %B[%i] : !vector
      }
    }
  }
  return
}

// CHECK-LABEL: @negative_zero_is_not_the_fill(
// CHECK: %[[V:.*]] = tile.load %arg0{{.*}} if %arg1
// CHECK: arith.select %arg1, %[[V]], %{{.*}}
func.func @negative_zero_is_not_the_fill(%A: !vector, %p: i1, %n: i32) -> f32 {
  %zero = arith.constant -0.0 : f32
  %0 = scf.if %p -> f32 {
    %v = tile.load %A[%n] : !vector
    scf.yield %v : f32
  } else {
    scf.yield %zero : f32
  }
  return %0 : f32
}

// CHECK-LABEL: @stores_to_different_places_keep_their_branch(
// CHECK: scf.if
// CHECK-COUNT-2: tile.store
func.func @stores_to_different_places_keep_their_branch(%A: !vector, %v: f32, %p: i1, %i: i32, %j: i32) {
  scf.if %p {
    tile.store %v, %A[%i] : !vector
  } else {
    tile.store %v, %A[%j] : !vector
  }
  return
}

// CHECK-LABEL: @a_clear_folds_into_the_next_gemm(
// CHECK-NOT: tile.fill
// CHECK: tile.gemm {{.*}} clear %true
// EXAMPLE: --tile-simplify
func.func @a_clear_folds_into_the_next_gemm(%s: !shared, %c: !acc) {
  %zero = arith.constant 0.0 : f32
  tile.fill %c, %zero : !acc
  tile.gemm %s, %s, %c : !shared, !shared, !acc
  return
}

// CHECK-LABEL: @another_fill_does_not(
// CHECK: tile.fill
// CHECK-NOT: clear %
func.func @another_fill_does_not(%s: !shared, %c: !acc) {
  %one = arith.constant 1.0 : f32
  tile.fill %c, %one : !acc
  tile.gemm %s, %s, %c : !shared, !shared, !acc
  return
}

// CHECK-LABEL: @nor_does_a_clear_that_is_read_first(
// CHECK: tile.fill
// CHECK-NOT: clear %
func.func @nor_does_a_clear_that_is_read_first(%s: !shared, %c: !acc) {
  %zero = arith.constant 0.0 : f32
  tile.fill %c, %zero : !acc
  tile.copy %c to %s : !acc to !shared
  tile.gemm %s, %s, %c : !shared, !shared, !acc
  return
}

// CHECK-LABEL: @invariant_arithmetic_leaves_a_parallel_loop_and_loads_stay(
// CHECK: arith.muli
// CHECK-NEXT: tile.parallel
// CHECK-NEXT: tile.load
// CHECK-NEXT: arith.addi
func.func @invariant_arithmetic_leaves_a_parallel_loop_and_loads_stay(%A: !vector, %n: i32) {
  tile.parallel (%i) in (128) {
    %base = arith.muli %n, %n : i32
    %v = tile.load %A[%n] : !vector
    %at = arith.addi %base, %i : i32
    tile.store %v, %A[%at] : !vector
  }
  return
}

// CHECK-LABEL: @a_copy_within_one_buffer_stops_in_registers(
// CHECK: tile.copy %{{.*}} to %[[BETWEEN:.*]] : !tile.region<64xf32> to !tile.fragment<64xf32>
// CHECK: tile.copy %[[BETWEEN]] to
func.func @a_copy_within_one_buffer_stops_in_registers(%A: !vector, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %from = tile.slice %A[%x] dims [0] : !vector -> !tile.region<64xf32>
    %to = tile.slice %A[%y] dims [0] : !vector -> !tile.region<64xf32>
    tile.copy %from to %to : !tile.region<64xf32> to !tile.region<64xf32>
  }
  return
}

// CHECK-LABEL: @guarded_and_global_accesses_may_seem_out_of_range(
// CHECK-COUNT-2: tile.store
func.func @guarded_and_global_accesses_may_seem_out_of_range(%A: memref<8xf16>, %v: f16, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : !shared
    tile.parallel (%i) in (128) {
      tile.store %v, %A[%i] : memref<8xf16>
      %inside = arith.cmpi slt, %i, %n : i32
      scf.if %inside {
        tile.store %v, %s[%i, %i] : !shared
      }
    }
  }
  return
}

}
