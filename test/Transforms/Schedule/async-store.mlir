// RUN: tile-opt %s --split-input-file --tile-async-store | FileCheck %s \
// RUN:   --implicit-check-not=tile.group_wait --implicit-check-not=tile.commit

!tensor = memref<64x64xf16>
!shared = memref<64x64xf16, #tile.shared<swizzle = 128>>

module attributes {tile.target = "sm_90a"} {
// CHECK-LABEL: @each_buffer_waits_for_its_own_store(
// CHECK: scf.for
// CHECK-NEXT: tile.group_wait <tma> 1 {only_read}
// CHECK-NEXT: tile.fill %s
// CHECK-NEXT: tile.tma_store %s to %arg0 {adds, is_async}
// CHECK-NEXT: tile.commit <tma>
// CHECK-NEXT: tile.group_wait <tma> 1{{$}}
// CHECK-NEXT: tile.fill %t
// CHECK-NEXT: tile.fill %t
// CHECK-NEXT: tile.tma_store %t to %arg1 {is_async}
// CHECK-NEXT: tile.commit <tma>
// EXAMPLE: --tile-async-store
func.func @each_buffer_waits_for_its_own_store(%C: !tensor, %D: !tensor, %x: f16, %n: i32) {
  %c1 = arith.constant 1 : i32
  tile.kernel "k" (%bx, %by, %bz) in (%c1, %c1, %c1) threads 128 {
    %s = tile.alloc "s" : !shared
    %t = tile.alloc "t" : !shared
    scf.for %k = %c1 to %n step %c1 : i32 {
      tile.fill %s, %x : !shared
      tile.tma_store %s to %C {adds} : !shared to !tensor
      tile.fill %t, %x : !shared
      tile.fill %t, %x : !shared
      tile.tma_store %t to %D {drain} : !shared to !tensor
    }
  }
  return
}

// CHECK-LABEL: @a_store_that_is_read_back_or_in_no_loop_stays(
// CHECK-NOT: is_async
func.func @a_store_that_is_read_back_or_in_no_loop_stays(%C: !tensor, %D: !tensor, %x: f16, %n: i32) {
  %c1 = arith.constant 1 : i32
  tile.kernel "k" (%bx, %by, %bz) in (%c1, %c1, %c1) threads 128 {
    %s = tile.alloc "s" : !shared
    %t = tile.alloc "t" : !shared
    scf.for %k = %c1 to %n step %c1 : i32 {
      tile.copy %C to %s : !tensor to !shared
      tile.tma_store %s to %C {drain} : !shared to !tensor
    }
    tile.fill %t, %x : !shared
    tile.tma_store %t to %D : !shared to !tensor
  }
  return
}

// CHECK-LABEL: @buffers_that_must_share_memory_stay(
// CHECK-NOT: is_async
func.func @buffers_that_must_share_memory_stay(%C: !tensor, %x: f16, %n: i32) {
  %c1 = arith.constant 1 : i32
  tile.kernel "k" (%bx, %by, %bz) in (%c1, %c1, %c1) threads 128 {
    %s = tile.alloc "s" : !shared
    %rest = tile.alloc "rest" : memref<113000xf16, #tile.shared>
    tile.fill %rest, %x : memref<113000xf16, #tile.shared>
    scf.for %k = %c1 to %n step %c1 : i32 {
      tile.fill %s, %x : !shared
      tile.tma_store %s to %C {adds} : !shared to !tensor
    }
  }
  return
}
}

// -----

!tensor = memref<64x64xf16>
!shared = memref<64x64xf16, #tile.shared<swizzle = 128>>
!acc = !tile.fragment<64x64xf32>

module attributes {tile.target = "sm_90a"} {
// CHECK-LABEL: @a_wait_shares_the_barrier_of_an_operand(
// CHECK: tile.gemm
// CHECK-NEXT: tile.group_wait <tma> 0 {only_read}
// CHECK-NEXT: tile.parallel
// CHECK: tile.gemm
// CHECK-NEXT: tile.fill %s
// CHECK: tile.commit <tma>
func.func @a_wait_shares_the_barrier_of_an_operand(%C: !tensor, %x: f16, %n: i32) {
  tile.kernel "k" (%bx, %by, %bz) in (%n, %n, %n) threads 128 {
    %a = tile.alloc "a" : !shared
    %s = tile.alloc "s" : !shared
    %c = tile.alloc "c" : !acc
    scf.for %k = %bx to %n step %n : i32 {
      tile.gemm %a, %a, %c : !shared, !shared, !acc
      tile.parallel (%i, %j) in (64, 64) {
        tile.store %x, %a[%i, %j] : !shared
      }
      tile.gemm %a, %a, %c : !shared, !shared, !acc
      tile.fill %s, %x : !shared
      tile.tma_store %s to %C {adds} : !shared to !tensor
    }
  }
  return
}

// A wait counts the groups that were committed before it.
// CHECK-LABEL: @a_wait_passes_no_commit(
// CHECK: tile.group_wait <tma> 1 {only_read}
// CHECK-NEXT: tile.fill %t
// CHECK: tile.tma_store %t
// CHECK-NEXT: tile.commit <tma>
// CHECK-NEXT: tile.group_wait <tma> 1 {only_read}
// CHECK-NEXT: tile.fill %s
// CHECK: tile.commit <tma>
func.func @a_wait_passes_no_commit(%C: !tensor, %D: !tensor, %x: f16, %n: i32) {
  tile.kernel "k" (%bx, %by, %bz) in (%n, %n, %n) threads 128 {
    %a = tile.alloc "a" : !shared
    %s = tile.alloc "s" : !shared
    %t = tile.alloc "t" : !shared
    %c = tile.alloc "c" : !acc
    scf.for %k = %bx to %n step %n : i32 {
      tile.fill %t, %x : !shared
      tile.gemm %a, %a, %c : !shared, !shared, !acc
      tile.parallel (%i, %j) in (64, 64) {
        tile.store %x, %a[%i, %j] : !shared
      }
      tile.gemm %a, %a, %c : !shared, !shared, !acc
      tile.tma_store %t to %D {adds} : !shared to !tensor
      tile.fill %s, %x : !shared
      tile.tma_store %s to %C {adds} : !shared to !tensor
    }
  }
  return
}
}
