// RUN: tile-opt %s --tile-infer-layouts --split-input-file --verify-diagnostics=only-expected \
// RUN:   --mlir-print-local-scope | FileCheck %s

#rows = #tile.layout<registers = [d1(8, 1)], threads = [d0(32, 1)]>
!fragment = !tile.fragment<32x8xi32>
!shared = memref<32x8xi32, #tile.shared>
!tensor = memref<32x8xi32>

module attributes {tile.target = "sm_90a", tile.options = {explain}} {

// CHECK-LABEL: @a_fragment_lays_out_its_loops(
// CHECK: tile.alloc "f" {{.*}} : !tile.fragment<32x8xi32, #tile.layout<[[ROWS:registers = \[d1\(8, 1\)\], threads = \[d0\(32, 1\)\]]]>>
// CHECK: tile.parallel {{.*}} {layout = #tile.layout<[[ROWS]]>}
func.func @a_fragment_lays_out_its_loops(%A: !tensor, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 32 {
    %f = tile.alloc "f" {pin = #tile.pin<layout = #rows>} : !fragment
    tile.copy %A to %f : !tensor to !fragment
  }
  return
}

// CHECK-LABEL: @a_copy_becomes_a_loop_in_which_the_other_threads_idle(
// CHECK: tile.parallel {{.*}} {layout = #tile.layout<registers = [d1(8, 1)], threads = [d0(128, 1)]>
// CHECK-NOT: tile.copy
func.func @a_copy_becomes_a_loop_in_which_the_other_threads_idle(%A: !tensor, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : !shared
    tile.copy %A to %s {pin = #tile.pin<layout = #rows>} : !tensor to !shared
  }
  return
}

// CHECK-LABEL: @a_shared_layout_enters_the_type_in_its_shortest_form(
// CHECK: tile.alloc "padded" {{.*}} : memref<32x8xi32, #tile.shared<radices = [32, 32], strides = [1, 48]>>
// CHECK: tile.alloc "swizzled" {{.*}} : memref<32x8xi32, #tile.shared<swizzle = 32>>
func.func @a_shared_layout_enters_the_type_in_its_shortest_form(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 32 {
    %padded = tile.alloc "padded"
        {pin = #tile.pin<layout = #tile.shared<radices = [4, 8, 32], strides = [1, 4, 48]>>} : !shared
    %swizzled = tile.alloc "swizzled" {pin = #tile.pin<layout = #tile.shared<
        radices = [128, 2, 4], strides = [1, 128, 256], xors = [0, 16, 0]>>} : !shared
  }
  return
}

// CHECK-LABEL: @a_pin_that_no_result_depends_on_is_dropped(
// CHECK-NOT: pin =
func.func @a_pin_that_no_result_depends_on_is_dropped(%A: !tensor, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 32 {
    // expected-remark @+1 {{[layout-ignored buffer=f}}
    %f = tile.alloc "f" {pin = #tile.pin<problem = "it is skewed">} : !fragment
    tile.copy %A to %f : !tensor to !fragment
  }
  return
}
}

// -----

module attributes {tile.target = "sm_90a"} {
func.func @a_loop_that_asks_for_its_thread(%A: memref<64xi32>, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 32 {
    %me = tile.thread_id
    // expected-error @+1 {{the layout of this loop cannot be honoured, as it is for 64 threads, and 32 run here}}
    tile.parallel (%i) in (64) attributes
        {pin = #tile.pin<layout = #tile.layout<registers = [], threads = [d0(64, 1)]>>} {
      tile.store %me, %A[%i] : memref<64xi32>
    }
  }
  return
}
}

// -----

module attributes {tile.target = "sm_90a"} {
func.func @two_bytes_in_one_place(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 32 {
    // expected-error @+1 {{does not give every byte a place of its own}}
    %s = tile.alloc "s" {pin = #tile.pin<layout = #tile.shared<radices = [32, 8], strides = [1, 16]>>}
        : memref<8x32xi8, #tile.shared>
  }
  return
}
}
