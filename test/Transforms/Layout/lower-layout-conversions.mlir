// RUN: tile-opt %s --tile-lower-layout-conversions --verify-diagnostics | FileCheck %s

!striped = !tile.fragment<128xf32, #tile.layout<registers = [d0(2, 32)], threads = [d0(32, 1), d0(2, 64)]>>
!packed = !tile.fragment<128xf32, #tile.layout<registers = [d0(2, 1)], threads = [d0(64, 2)]>>
!in_each_warp = !tile.fragment<128xf32, #tile.layout<registers = [d0(4, 32)], threads = [d0(32, 1), copies(2)]>>
#halves = #tile.layout<registers = [d0(2, 64)], threads = [d0(64, 1)]>
!halves = !tile.fragment<128xf32, #halves>
!rows = !tile.fragment<32x32xf32, #tile.layout<registers = [d1(32, 1)], threads = [d0(32, 1)]>>
!columns = !tile.fragment<32x32xf32, #tile.layout<registers = [d0(32, 1)], threads = [d1(32, 1)]>>

module attributes {tile.target = "sm_90a", tile.options = {explain}} {

// CHECK-LABEL: @what_stays_in_a_warp_is_left_to_the_emitter(
// CHECK-NOT: #tile.shared
// CHECK-COUNT-2: tile.convert_layout
func.func @what_stays_in_a_warp_is_left_to_the_emitter(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 64 {
    %f = tile.alloc "f" : !in_each_warp
    %g = tile.alloc "g" : !striped
    %h = tile.alloc "h" : !packed
    // expected-remark @+1 {{[converted-in-registers buffer=f selects=2]}}
    tile.convert_layout %f to %g : !in_each_warp to !striped
    // expected-remark @+1 {{[converted-by-shuffles buffer=g shuffles=2 selects=4]}}
    tile.convert_layout %g to %h : !striped to !packed
  }
  return
}

// CHECK-LABEL: @a_loop_reads_shared_memory_in_place_of_a_temporary(
// CHECK: %[[SCRATCH:.*]] = tile.alloc "f (scratch)" : memref<128xf32, #tile.shared>
// CHECK: tile.store %{{.*}}, %[[SCRATCH]]
// CHECK-NOT: tile.alloc
// CHECK: tile.load %[[SCRATCH]]
// CHECK-NEXT: tile.store %{{.*}}, %arg0
// EXAMPLE: --tile-lower-layout-conversions
func.func @a_loop_reads_shared_memory_in_place_of_a_temporary(%B: memref<128xf32>, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 64 {
    %f = tile.alloc "f" : !packed
    %g = tile.alloc "g" : !halves
    // expected-remark @+1 {{[through-shared-memory buffer=f cause=other-warps}}
    tile.convert_layout %f to %g : !packed to !halves
    tile.parallel (%i) in (128) attributes {layout = #halves} {
      %v = tile.load %g[%i] : !halves
      tile.store %v, %B[%i] : memref<128xf32>
    }
  }
  return
}

// CHECK-LABEL: @a_whole_transpose_is_cheaper_in_swizzled_shared_memory(
// CHECK: %[[SCRATCH:.*]] = tile.alloc "f (scratch)" : memref<32x32xf32, #tile.shared<swizzle = 128>>
// CHECK: tile.store %{{.*}}, %[[SCRATCH]]
// CHECK: tile.load %[[SCRATCH]]
// CHECK: tile.store %{{.*}}, %g
// CHECK-NOT: tile.convert_layout
func.func @a_whole_transpose_is_cheaper_in_swizzled_shared_memory(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 32 {
    %f = tile.alloc "f" : !rows
    %g = tile.alloc "g" : !columns
    %sums = tile.alloc "sums" : !tile.fragment<1x32xf32, #tile.layout<registers = [], threads = [d1(32, 1)]>>
    // expected-remark @+1 {{[through-shared-memory buffer=f cause=cost}}
    tile.convert_layout %f to %g : !rows to !columns
    tile.reduce <add> %g into %sums dim 0
      : !columns, !tile.fragment<1x32xf32, #tile.layout<registers = [], threads = [d1(32, 1)]>>
  }
  return
}

}
