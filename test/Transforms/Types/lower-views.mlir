// RUN: tile-opt %s --split-input-file --tile-lower-views --canonicalize \
// RUN:   | FileCheck %s --implicit-check-not=tile.view
// RUN: tile-opt %s --split-input-file --tile-compile=target=cpu --emit=asm -o %t
// RUN: tile-opt %s --split-input-file --tile-compile=target=sm_90a --emit=asm -o %t

// CHECK-LABEL: @a_reshape_mixes_only_the_dimensions_that_it_must(
// CHECK: tile.parallel (%[[I:.*]], %[[G:.*]], %[[J:.*]]) in (4, 3, 32)
// CHECK-NEXT: %[[START:.*]] = arith.muli %[[G]], %c32_i32
// CHECK-NEXT: %[[COLUMN:.*]] = arith.addi %[[START]], %[[J]]
// CHECK-NEXT: tile.load %tile [%[[I]], %[[COLUMN]]] : !tile.fragment<4x96xf32>
// EXAMPLE: --tile-lower-views --canonicalize
func.func @a_reshape_mixes_only_the_dimensions_that_it_must(%A: memref<4x3x32xf32>, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 32 {
    %tile = tile.alloc "tile" : !tile.fragment<4x96xf32>
    %flat = tile.view %tile : !tile.fragment<4x96xf32> -> !tile.fragment<384xf32>
    %groups = tile.view %flat : !tile.fragment<384xf32> -> !tile.fragment<4x3x32xf32>
    tile.copy %groups to %A : !tile.fragment<4x3x32xf32> to memref<4x3x32xf32>
  }
  return
}

// -----

// CHECK-LABEL: @narrower_elements_are_read_out_of_their_word(
// CHECK: tile.alloc "words" : !tile.fragment<32xi32>
// CHECK: arith.shrui
// CHECK: arith.bitcast %{{.*}} : i16 to f16
func.func @narrower_elements_are_read_out_of_their_word(%A: memref<64xf16>, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 32 {
    %words = tile.alloc "words" : !tile.fragment<32xi32>
    %halves = tile.view %words : !tile.fragment<32xi32> -> !tile.fragment<64xf16>
    tile.copy %halves to %A : !tile.fragment<64xf16> to memref<64xf16>
  }
  return
}

// -----

// CHECK-LABEL: @narrower_elements_that_are_written_get_registers(
// CHECK: tile.alloc "words" : !tile.fragment<64xui16>
// CHECK: tile.parallel (%{{.*}}) in (32)
// CHECK-COUNT-2: tile.load %words
// CHECK: arith.ori
func.func @narrower_elements_that_are_written_get_registers(%A: memref<64xf16>, %B: memref<32xi32>,
                                                            %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 32 {
    %words = tile.alloc "words" : !tile.fragment<32xi32>
    %halves = tile.view %words : !tile.fragment<32xi32> -> !tile.fragment<64xf16>
    tile.copy %A to %halves : memref<64xf16> to !tile.fragment<64xf16>
    tile.copy %words to %B : !tile.fragment<32xi32> to memref<32xi32>
  }
  return
}

// -----

// CHECK-LABEL: @an_index_is_tested_against_the_view(
// CHECK: %[[INSIDE:.*]] = arith.cmpi ult, %arg1, %c8_i32
// CHECK: tile.load %tile [%{{.*}}] if %[[INSIDE]]
func.func @an_index_is_tested_against_the_view(%A: memref<4xf32>, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 32 {
    %tile = tile.alloc "tile" : !tile.fragment<32xf32>
    %rows = tile.view %tile : !tile.fragment<32xf32> -> !tile.fragment<4x8xf32>
    tile.parallel (%i) in (4) {
      %e = tile.load %rows[%i, %n] : !tile.fragment<4x8xf32>
      tile.store %e, %A[%i] : memref<4xf32>
    }
  }
  return
}

// -----

// CHECK-LABEL: @an_accumulator_is_copied_there_and_back(
// CHECK: %[[COPY:.*]] = tile.alloc "flat" : !tile.fragment<16x16xf32>
// CHECK: tile.store %{{.*}}, %[[COPY]]
// CHECK: tile.gemm %{{.*}}, %{{.*}}, %[[COPY]]
// CHECK: tile.load %[[COPY]]
func.func @an_accumulator_is_copied_there_and_back(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 32 {
    %a = tile.alloc "a" : memref<16x16xf16, #tile.shared>
    %flat = tile.alloc "flat" : !tile.fragment<256xf32>
    %c = tile.view %flat : !tile.fragment<256xf32> -> !tile.fragment<16x16xf32>
    tile.gemm %a, %a, %c
        : memref<16x16xf16, #tile.shared>, memref<16x16xf16, #tile.shared>, !tile.fragment<16x16xf32>
  }
  return
}

// -----

// CHECK-LABEL: @a_view_of_memory_stays(
// CHECK: tile.view
func.func @a_view_of_memory_stays(%A: memref<4x8xf32>, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 32 {
    %flat = tile.view %A : memref<4x8xf32> -> memref<32xi32>
    tile.fill %flat, %n : memref<32xi32>
  }
  return
}
