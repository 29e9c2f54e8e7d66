// RUN: tile-opt %s --tile-assign-threads --split-input-file --verify-diagnostics \
// RUN:   | FileCheck %s --implicit-check-not=tile.roles --implicit-check-not=scf.if

!tensor = memref<128xf32>
module attributes {tile.target = "sm_90a"} {

// CHECK-LABEL: @a_partial_warp_is_rounded_up(
// CHECK: threads 64
func.func @a_partial_warp_is_rounded_up(%A: !tensor, %v: f32, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 33 {
    tile.store %v, %A[%x] : !tensor
  }
  return
}

// CHECK-LABEL: @the_added_threads_skip_only_what_each_does_for_itself(
// CHECK: %[[IN:.*]] = arith.cmpi ult, %{{.*}}, %c100_i32
// CHECK: scf.if %[[IN]] {
// CHECK-NEXT: tile.store
// CHECK: tile.store %{{.*}}[%bx]
// CHECK-NEXT: tile.fill
func.func @the_added_threads_skip_only_what_each_does_for_itself(%A: !tensor, %v: f32, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 100 {
    %t = tile.thread_id
    tile.store %v, %A[%t] : !tensor
    tile.store %v, %A[%x] : !tensor
    tile.fill %A, %v : !tensor
  }
  return
}

// CHECK-LABEL: @both_sides_run_at_once(
// CHECK: tile.roles threads [0, 32) {
// CHECK-NEXT: tile.fill %arg0
// CHECK-NEXT: } threads [32, 96) {
// CHECK-NEXT: tile.fill %arg1
// EXAMPLE: --tile-assign-threads
func.func @both_sides_run_at_once(%A: !tensor, %B: !tensor, %v: f32, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 96 {
    %t = tile.thread_id
    %c32 = arith.constant 32 : i32
    %first = arith.cmpi slt, %t, %c32 : i32
    scf.if %first {
      tile.fill %A, %v : !tensor
    } else {
      tile.fill %B, %v : !tensor
    }
  }
  return
}

// CHECK-LABEL: @sides_that_share_a_warp_take_turns(
// CHECK: tile.roles threads [0, 64) {
// CHECK: tile.roles threads [32, 96) {
func.func @sides_that_share_a_warp_take_turns(%A: !tensor, %B: !tensor, %v: f32, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 96 {
    %t = tile.thread_id
    %c40 = arith.constant 40 : i32
    %first = arith.cmpi slt, %t, %c40 : i32
    scf.if %first {
      tile.fill %A, %v : !tensor
    } else {
      tile.fill %B, %v : !tensor
    }
  }
  return
}

// CHECK-LABEL: @scalar_code_stays_a_branch(
// CHECK: scf.if
func.func @scalar_code_stays_a_branch(%A: !tensor, %v: f32, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 96 {
    %t = tile.thread_id
    %c32 = arith.constant 32 : i32
    %first = arith.cmpi slt, %t, %c32 : i32
    scf.if %first {
      tile.store %v, %A[%t] : !tensor
    }
  }
  return
}

}

// -----

module attributes {tile.target = "sm_90a"} {
func.func @a_range_known_only_at_run_time(%A: memref<128xf32>, %v: f32, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 96 {
    %t = tile.thread_id
    %first = arith.cmpi slt, %t, %n : i32
    scf.if %first {
      // expected-error @+1 {{they may not all reach it}}
      tile.fill %A, %v : memref<128xf32>
    }
  }
  return
}
}
