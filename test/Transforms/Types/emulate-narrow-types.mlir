// RUN: tile-opt %s --split-input-file --tile-emulate-narrow-types --canonicalize --cse \
// RUN:   | FileCheck %s --implicit-check-not=i4 --implicit-check-not=f4E2M1FN \
// RUN:       --implicit-check-not=f8E8M0FNU --implicit-check-not=tile.atomic
// RUN: tile-opt %s --split-input-file --tile-compile=target=cpu --emit=asm -o %t
// RUN: tile-opt %s --split-input-file --tile-compile=target=sm_90a --emit=asm -o %t

// CHECK-LABEL: @a_copy_of_whole_bytes_moves_bytes(
// CHECK-SAME: memref<?x128xui8>
// CHECK: %[[COLUMN:.*]] = arith.muli %{{.*}}, %c32_i32
// CHECK: tile.slice %{{.*}} [%{{.*}}, %[[COLUMN]]] {{.*}} -> !tile.region<8x32xui8>
// CHECK: tile.copy {{.*}} {fill = 51 : i8} {{.*}} to memref<8x32xui8, #tile.shared>
// EXAMPLE: --tile-emulate-narrow-types --canonicalize
func.func @a_copy_of_whole_bytes_moves_bytes(%A: memref<?x256xf4E2M1FN>, %n: i32) {
  %c64 = arith.constant 64 : i32
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 32 {
    %tile = tile.alloc "tile" : memref<8x64xf4E2M1FN, #tile.shared>
    %column = arith.muli %y, %c64 : i32
    %part = tile.slice %A[%x, %column] dims [0, 1]
        : memref<?x256xf4E2M1FN> -> !tile.region<8x64xf4E2M1FN>
    tile.copy %part to %tile {fill = 1.5 : f4E2M1FN}
        : !tile.region<8x64xf4E2M1FN> to memref<8x64xf4E2M1FN, #tile.shared>
  }
  return
}

// -----

// CHECK-LABEL: @neighbouring_iterations_store_one_byte(
// CHECK: tile.parallel (%[[I:.*]], %[[J:.*]]) in (4, 40)
// CHECK-COUNT-2: tile.load
// CHECK: tile.store %{{.*}}, %arg1 [%[[I]], %[[J]]] : memref<4x40xui8>
// CHECK-NOT: tile.store
func.func @neighbouring_iterations_store_one_byte(%X: memref<4x80xf32>, %Q: memref<4x80xi4>, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 32 {
    tile.parallel (%i, %j) in (4, 80) {
      %real = tile.load %X[%i, %j] : memref<4x80xf32>
      %level = arith.fptosi %real : f32 to i4
      tile.store %level, %Q[%i, %j] : memref<4x80xi4>
    }
  }
  return
}

// -----

// CHECK-LABEL: @the_last_half_of_an_odd_row_is_atomic(
// CHECK: tile.parallel (%{{.*}}) in (39)
// CHECK: scf.if
// CHECK: tile.store
// CHECK: } else {
// CHECK: tile.atomic <and>
// CHECK: tile.atomic <or>
// CHECK: tile.atomic <and>
// CHECK: tile.atomic <or>
func.func @the_last_half_of_an_odd_row_is_atomic(%Q: memref<80xui4>, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 32 {
    tile.parallel (%j) in (77) {
      %level = arith.trunci %j : i32 to i4
      tile.store %level, %Q[%j] : memref<80xui4>
    }
  }
  return
}

// -----

// CHECK-LABEL: @one_thread_stores_for_the_block(
// CHECK: tile.parallel (%{{.*}}) in (1)
// CHECK: tile.atomic <and>
// CHECK: tile.atomic <or>
func.func @one_thread_stores_for_the_block(%Q: memref<80xi4>, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 32 {
    %level = arith.constant -3 : i4
    tile.store %level, %Q[%x] : memref<80xi4>
  }
  return
}

// -----

// CHECK-LABEL: @iterations_that_meet_in_an_element_run_in_order(
// CHECK: tile.parallel (%{{.*}}, %{{.*}}) in (1, 8)
// CHECK-NEXT: scf.for
// CHECK: tile.atomic <load>
// CHECK: tile.atomic <and>
// CHECK: tile.atomic <or>
func.func @iterations_that_meet_in_an_element_run_in_order(%Q: memref<8xui4>, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 32 {
    tile.parallel (%i, %j) in (5, 8) {
      %old = tile.load %Q[%j] : memref<8xui4>
      %wide = arith.extui %old : i4 to i32
      %sum = arith.addi %wide, %i : i32
      %new = arith.trunci %sum : i32 to i4
      tile.store %new, %Q[%j] : memref<8xui4>
    }
  }
  return
}

// -----

// CHECK-LABEL: @registers_hold_a_byte_for_each_element(
// CHECK-SAME: memref<32xui8>, %{{.*}}: memref<32xui8>
// CHECK: tile.alloc "tile" : !tile.fragment<32xui8>
func.func @registers_hold_a_byte_for_each_element(%S: memref<32xf8E8M0FNU>, %B: memref<32xui8>,
                                                  %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 32 {
    %tile = tile.alloc "tile" : !tile.fragment<32xui4>
    tile.copy %S to %tile : memref<32xf8E8M0FNU> to !tile.fragment<32xui4>
    tile.copy %tile to %B : !tile.fragment<32xui4> to memref<32xui8>
  }
  return
}

// -----

// CHECK-LABEL: @a_gemm_multiplies_wider_copies(
// CHECK: tile.gemm {{.*}} : memref<16x32xi8, #tile.shared>, memref<16x32xi8, #tile.shared>
func.func @a_gemm_multiplies_wider_copies(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 32 {
    %a = tile.alloc "a" : memref<16x32xi4, #tile.shared>
    %c = tile.alloc "c" : !tile.fragment<16x16xi32>
    tile.gemm %a, %a, %c {transpose_b}
        : memref<16x32xi4, #tile.shared>, memref<16x32xi4, #tile.shared>, !tile.fragment<16x16xi32>
  }
  return
}
