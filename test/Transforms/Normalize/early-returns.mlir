// RUN: tile-opt %s --tile-assign-threads --split-input-file --verify-diagnostics | FileCheck %s

!tensor = memref<128xi32>
module attributes {tile.target = "sm_90a"} {

// CHECK-LABEL: @the_test_goes_inside_the_loop(
// CHECK: %[[STAYS:.*]] = arith.cmpi
// CHECK-NEXT: %[[ROUNDS:.*]] = tile.load %arg1
// CHECK: scf.for %{{.*}} to %[[ROUNDS]]
// CHECK: scf.if %[[STAYS]] {
// CHECK-NEXT: tile.store
// CHECK-NEXT: }
// CHECK-NEXT: tile.barrier
// CHECK-NEXT: scf.if %[[STAYS]] {
// CHECK-NEXT: tile.store
func.func @the_test_goes_inside_the_loop(%A: !tensor, %B: !tensor, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %t = tile.thread_id
    %stays = arith.cmpi slt, %t, %n : i32
    scf.if %stays {
      %rounds = tile.load %B[%x] : !tensor
      scf.for %k = %x to %rounds step %n : i32 {
        tile.store %k, %A[%t] : !tensor
        tile.barrier {tile.after_return}
        tile.store %t, %A[%t] : !tensor
      }
    }
  }
  return
}

// CHECK-LABEL: @other_barriers_stay(
// CHECK: scf.if
// CHECK-NEXT: tile.barrier
// CHECK: scf.if
// CHECK-NEXT: tile.barrier
func.func @other_barriers_stay(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %t = tile.thread_id
    %thread = arith.cmpi slt, %t, %n : i32
    scf.if %thread {
      tile.barrier
    }
    %block = arith.cmpi slt, %x, %n : i32
    scf.if %block {
      tile.barrier {tile.after_return}
    }
  }
  return
}

}

// -----

module attributes {tile.target = "sm_90a"} {

func.func @a_loop_that_threads_take_differently(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %t = tile.thread_id
    %stays = arith.cmpi slt, %t, %n : i32
    scf.if %stays {
      scf.for %k = %x to %t step %n : i32 {
        // expected-error @+1 {{they cannot tell how often}}
        tile.barrier {tile.after_return}
      }
    }
  }
  return
}

}

// -----

module attributes {tile.target = "sm_90a"} {

func.func @a_bound_that_is_written_under_another_name(
    %A: memref<1xi32> {tile.aliased}, %B: memref<1xi32> {tile.aliased}, %n: i32) {
  %zero = arith.constant 0 : i32
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %t = tile.thread_id
    %stays = arith.cmpi slt, %t, %n : i32
    scf.if %stays {
      tile.store %n, %A[%zero] : memref<1xi32>
      %count = tile.load %B[%zero] : memref<1xi32>
      scf.for %k = %zero to %count step %n : i32 {
        // expected-error @+1 {{they cannot tell how often}}
        tile.barrier {tile.after_return}
      }
    }
  }
  return
}

}
