// RUN: tile-opt %s --tile-print-divergence --verify-diagnostics -o /dev/null

!local = memref<1xi32, #tile.local>

func.func private @unknown() -> i32

// EXAMPLE: --tile-print-divergence
func.func @a_difference_spreads_through_values_paths_and_variables(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %c0 = arith.constant 0 : i32
    %c32 = arith.constant 32 : i32
    %uniform = arith.addi %x, %n : i32
    // expected-remark @+1 {{varies}}
    %thread = tile.thread_id
    // expected-remark @+1 {{varies}}
    %late = arith.cmpi sge, %thread, %c32 : i32
    // expected-remark @+1 {{varies}}
    %variable = tile.alloc "variable" : !local
    // expected-remark @+1 {{splits the threads; taken by threads [32, 128)}}
    scf.if %late {
      // expected-remark @+1 {{made by each thread}}
      tile.store %uniform, %variable[%c0] : !local
    }
    // expected-remark @+1 {{varies}}
    %read = tile.load %variable[%c0] : !local
  }
  return
}

func.func @one_thread_stores_what_all_agree_on(%A: memref<64xi32>, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    // expected-remark @+1 {{varies}}
    %thread = tile.thread_id
    tile.store %n, %A[%x] : memref<64xi32>
    // expected-remark @+1 {{made by each thread}}
    tile.store %n, %A[%thread] : memref<64xi32>
  }
  return
}

func.func @an_unknown_op_may_give_each_thread_another_result(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    // expected-remark @+1 {{varies}}
    %result = func.call @unknown() : () -> i32
  }
  return
}
