// RUN: tile-opt %s --tile-distribute-copies --mlir-print-local-scope \
// RUN:   | FileCheck %s --implicit-check-not=.copy --implicit-check-not=tile.fill

!tensor = memref<64x64xf16>
!view = memref<64x64xf16, strided<[256, 1], offset: 64>>
!shared = memref<64x64xf16, #tile.shared>

module attributes {tile.target = "sm_80"} {

// CHECK-LABEL: @linalg_copy_becomes_a_loop_of_vectors(
// CHECK-NOT: memref.subview
// CHECK: tile.parallel (%i, %j) in (64, 64) {{.*}}registers = [d1(8, 1), {{.*}}threads = [d1(8, 8),
// CHECK:   %[[COLUMN:.*]] = arith.addi %j, %c64
// CHECK:   %[[V:.*]] = tile.load %arg0{{ ?}}[%i, %[[COLUMN]]]
// CHECK:   tile.store %[[V]], %s{{ ?}}[%i, %j]
// EXAMPLE: --tile-distribute-copies
func.func @linalg_copy_becomes_a_loop_of_vectors(%A: memref<256x256xf16> {tile.aligned}, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : !shared
    %view = memref.subview %A[0, 64] [64, 64] [1, 1] : memref<256x256xf16> to !view
    linalg.copy ins(%view : !view) outs(%s : !shared)
  }
  return
}

// CHECK-LABEL: @unaligned_tensors_move_by_neighbouring_elements(
// CHECK: tile.parallel {{.*}}threads = [d1({{32|64}}, 1),
func.func @unaligned_tensors_move_by_neighbouring_elements(%A: !tensor, %B: !tensor, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    memref.copy %A, %B : !tensor to !tensor
  }
  return
}

// CHECK-LABEL: @a_hint_narrows_the_vectors(
// CHECK: tile.parallel {{.*}}registers = [d1(2, 1),
func.func @a_hint_narrows_the_vectors(%A: !tensor {tile.aligned}, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : !shared
    tile.copy %A to %s {max_vector = 2} : !tensor to !shared
  }
  return
}

// CHECK-LABEL: @vectors_follow_the_memory_and_not_the_loop(
// CHECK: tile.parallel {{.*}}registers = [d0(8, 1),
func.func @vectors_follow_the_memory_and_not_the_loop(%A: !tensor {tile.aligned}, %v: f16, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    tile.parallel (%i, %j) in (64, 64) {
      tile.store %v, %A[%j, %i] : !tensor
    }
  }
  return
}

// CHECK-LABEL: @a_role_uses_only_its_own_threads(
// CHECK: tile.parallel {{.*}}threads = [d0(32, {{[0-9]+}})]
func.func @a_role_uses_only_its_own_threads(%v: f32, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 160 {
    %s = tile.alloc "s" : memref<1024xf32, #tile.shared>
    tile.roles threads [128, 160) {
      tile.fill %s, %v : memref<1024xf32, #tile.shared>
    }
  }
  return
}

// CHECK-LABEL: @a_dynamic_extent_gets_a_layout_that_repeats(
// CHECK: tile.parallel (%i) in (%{{.*}}) {{.*}}threads = [d0(128,
func.func @a_dynamic_extent_gets_a_layout_that_repeats(%A: memref<?xf32>, %B: memref<?xf32>, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    memref.copy %A, %B : memref<?xf32> to memref<?xf32>
  }
  return
}

// CHECK-LABEL: @a_chosen_layout_stays(
// CHECK: tile.parallel {{.*}}#tile.layout<registers = [], threads = [copies(2), d0(64, 1)]>
func.func @a_chosen_layout_stays(%A: memref<64xf32>, %v: f32, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    tile.parallel (%i) in (64)
        attributes {layout = #tile.layout<registers = [], threads = [copies(2), d0(64, 1)]>} {
      tile.store %v, %A[%i] : memref<64xf32>
    }
  }
  return
}

// CHECK-LABEL: @a_copy_that_may_overhang_has_a_whole_and_a_clamped_form(
// CHECK: scf.if
// CHECK-NOT: {{scf.if|arith.cmpi}}
// CHECK:   tile.parallel (%i, %j) in (64, 64)
// CHECK-NOT: {{scf.if|arith.cmpi}}
// CHECK:     tile.load
// CHECK: } else {
// CHECK:   tile.parallel (%i, %j) in (64, 64)
// CHECK:     scf.if
// CHECK-NEXT:  tile.store %cst
// CHECK:   tile.parallel (%i, %j) in (%{{.*}}, {{.*}})
// CHECK:     tile.load
func.func @a_copy_that_may_overhang_has_a_whole_and_a_clamped_form(%A: memref<?x64xf16>, %n: i32) {
  %c0 = arith.constant 0 : i32
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : !shared
    %r = tile.slice %A[%x, %c0] dims [0, 1] : memref<?x64xf16> -> !tile.region<64x64xf16>
    tile.copy %r to %s {fill = 1.0 : f16} : !tile.region<64x64xf16> to !shared
  }
  return
}

// CHECK-LABEL: @a_transpose_keeps_few_lanes_on_one_shared_column(
// CHECK: registers = [d1(8, 1), {{.*}}threads = [d1(4, 8), d0(16, 1), d1(2, 32)]
func.func @a_transpose_keeps_few_lanes_on_one_shared_column(%B: !tensor {tile.aligned}, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : !shared
    tile.parallel (%i, %j) in (64, 64) {
      %v = tile.load %s[%j, %i] : !shared
      tile.store %v, %B[%i, %j] : !tensor
    }
  }
  return
}

}
