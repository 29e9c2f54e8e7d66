// Any barrier that is not listed here fails the test.

// RUN: tile-opt %s --tile-insert-barriers | FileCheck %s --implicit-check-not=tile.barrier

!tensor = memref<128xi32>
!shared = memref<128xi32, #tile.shared>

// CHECK-LABEL: @a_thread_is_in_order_with_itself(
// CHECK: tile.store
// CHECK-NEXT: tile.load
// CHECK-NEXT: tile.barrier
// CHECK-NEXT: tile.load
func.func @a_thread_is_in_order_with_itself(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : !shared
    %t = tile.thread_id
    tile.store %n, %s[%t] : !shared
    %own = tile.load %s[%t] : !shared
    %other = tile.load %s[%n] : !shared
  }
  return
}

// CHECK-LABEL: @a_divergent_branch_is_one_statement(
// CHECK: tile.barrier
// CHECK-NEXT: scf.if
func.func @a_divergent_branch_is_one_statement(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : !shared
    %t = tile.thread_id
    %some = arith.cmpi slt, %t, %n : i32
    tile.fill %s, %n : !shared
    scf.if %some {
      %v = tile.load %s[%n] : !shared
      tile.store %v, %s[%t] : !shared
    }
  }
  return
}

// CHECK-LABEL: @a_rare_branch_pays_for_its_own_barrier(
// CHECK: scf.if
// CHECK-NEXT: tile.fill
// CHECK-NEXT: tile.barrier
// CHECK-NEXT: }
func.func @a_rare_branch_pays_for_its_own_barrier(%A: !tensor, %rare: i1, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : !shared
    scf.if %rare {
      tile.fill %s, %n : !shared
    }
    tile.copy %s to %A : !shared to !tensor
  }
  return
}

// CHECK-LABEL: @only_updates_of_one_kind_commute(
// CHECK-COUNT-2: tile.atomic <add>
// CHECK-NEXT: tile.barrier
// CHECK-NEXT: tile.atomic <max>
func.func @only_updates_of_one_kind_commute(%A: !tensor, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %0 = tile.atomic <add> %A[%x], %n : i32 : !tensor
    %1 = tile.atomic <add> %A[%y], %n : i32 : !tensor
    %2 = tile.atomic <max> %A[%y], %n : i32 : !tensor
  }
  return
}

// CHECK-LABEL: @a_release_publishes_the_whole_blocks_writes(
// CHECK: tile.fill
// CHECK-NEXT: tile.barrier
// CHECK-NEXT: tile.atomic <store>
func.func @a_release_publishes_the_whole_blocks_writes(%A: !tensor, %Flag: !tensor, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    tile.fill %A, %n : !tensor
    %0 = tile.atomic <store> %Flag[%x], %n : i32 {order = #tile.order<release>} : !tensor
  }
  return
}

// CHECK-LABEL: @a_roles_barrier_does_not_serve_the_others(
// CHECK: tile.roles
// CHECK-NEXT: tile.fill
// CHECK-NEXT: tile.barrier
// CHECK-NEXT: }
// CHECK-NEXT: tile.barrier
// CHECK-NEXT: tile.copy
func.func @a_roles_barrier_does_not_serve_the_others(%A: !tensor, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : !shared
    tile.roles threads [0, 64) {
      tile.fill %s, %n : !shared
      tile.barrier
    }
    tile.copy %s to %A : !shared to !tensor
  }
  return
}

// CHECK-LABEL: @only_aliased_arguments_overlap(
// CHECK-COUNT-2: tile.fill
// CHECK-NEXT: tile.barrier
// CHECK-NEXT: tile.fill
func.func @only_aliased_arguments_overlap(%A: !tensor {tile.aliased}, %B: !tensor,
                                          %C: !tensor {tile.aliased}, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    tile.fill %A, %n : !tensor
    tile.fill %B, %n : !tensor
    tile.fill %C, %n : !tensor
  }
  return
}
