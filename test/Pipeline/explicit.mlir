// What the passes do, and leave alone, where the author keeps the order.

// RUN: tile-opt %s --tile-assign-threads --tile-infer-layouts --tile-async-copy \
// RUN:   --tile-allocate-shared --tile-async-gemm --tile-distribute-copies --tile-insert-barriers \
// RUN:   | FileCheck %s

!tensor = memref<64x64xf16>
!shared = memref<64x64xf16, #tile.shared>
!acc = !tile.fragment<64x64xf32>

module attributes {tile.target = "sm_90a"} {

// Two tests become roles that run together, with their budgets, and no barrier stands between them.
// CHECK-LABEL: @explicit_roles(
// CHECK-NOT: tile.barrier{{$}}
// CHECK: tile.roles threads [0, 256) registers 240 {
// CHECK-NEXT: tile.await
// CHECK-NEXT: tile.parallel
// CHECK: tile.fence
// CHECK-NEXT: tile.arrive <each> %empty
// CHECK-NEXT: } threads [256, 384) registers 24 {
// CHECK-NEXT: tile.await %empty
// CHECK-NEXT: tile.tma_load
func.func @explicit_roles(%A: !tensor {tile.aligned}, %B: memref<64x64xf32>, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 384 {
    %s = tile.alloc "s" : !shared
    %full = tile.barriers "full" [128]
    %empty = tile.barriers "empty" [256]
    %thread = tile.thread_id
    %split = arith.constant 256 : i32
    %consumes = arith.cmpi slt, %thread, %split : i32
    %produces = arith.cmpi sge, %thread, %split : i32
    scf.if %consumes {
      tile.registers 240
      tile.await %full[%x] parity %n
      tile.parallel (%i, %j) in (64, 64) {
        %half = tile.load %s[%i, %j] : !shared
        %wide = arith.extf %half : f16 to f32
        tile.store %wide, %B[%i, %j] : memref<64x64xf32>
      }
      tile.arrive <each> %empty[%x]
    }
    scf.if %produces {
      tile.registers 24
      tile.await %empty[%x] parity %n
      tile.tma_load %A to %s on %full[%x] : !tensor to !shared
      tile.arrive <each> %full[%x]
    }
  }
  return
}

// Each wait gives back what its count allows, and the operand is free only after a barrier.
// CHECK-LABEL: @waits_retire_in_order(
// CHECK: tile.gemm_wait 1 retires %s, %first :
// CHECK-NEXT: tile.gemm_wait 0 retires {{.*}}%second
// CHECK-NEXT: tile.barrier
// CHECK-NEXT: tile.parallel
func.func @waits_retire_in_order(%v: f16, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : !shared
    %first = tile.alloc "first" : !acc
    %second = tile.alloc "second" : !acc
    tile.gemm async %s, %s, %first : !shared, !shared, !acc
    tile.gemm async %s, %s, %second : !shared, !shared, !acc
    tile.gemm_wait 1
    tile.gemm_wait 0
    tile.fill %s, %v : !shared
  }
  return
}

// A store may still read its tile after the last statement that names it.
// CHECK-LABEL: @a_tile_in_flight_keeps_its_bytes(
// CHECK: tile.alloc "stored" {offset = 0
// CHECK: tile.alloc "later" {offset = 8192
func.func @a_tile_in_flight_keeps_its_bytes(%A: !tensor {tile.aligned}, %v: f16, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %stored = tile.alloc "stored" : !shared
    %later = tile.alloc "later" : !shared
    tile.tma_store %stored to %A {is_async} : !shared to !tensor
    tile.fill %later, %v : !shared
  }
  return
}

// CHECK-LABEL: @a_branch_ends_where_its_threads_exchange(
// CHECK: scf.if %[[some:.*]] {
// CHECK-NEXT: tile.store
// CHECK-NEXT: }
// CHECK-NEXT: tile.barrier
// CHECK-NEXT: scf.if %[[some]] {
// CHECK-NEXT: tile.load
func.func @a_branch_ends_where_its_threads_exchange(%A: !tensor, %v: f16, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 64 {
    %s = tile.alloc "s" : !shared
    %thread = tile.thread_id
    %other = arith.subi %n, %thread : i32
    %some = arith.cmpi slt, %thread, %n : i32
    scf.if %some {
      tile.store %v, %s[%x, %thread] : !shared
      %theirs = tile.load %s[%x, %other] : !shared
      tile.store %theirs, %A[%x, %thread] : !tensor
    }
  }
  return
}

}
