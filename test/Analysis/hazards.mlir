// RUN: tile-opt %s --tile-print-hazards --verify-diagnostics -o /dev/null

!tensor = memref<64xf32>
!shared = memref<64xf32, #tile.shared>
!half = !tile.region<32xf32>

func.func private @unknown()

// EXAMPLE: --tile-print-hazards
func.func @only_accesses_that_overlap_need_a_barrier(%A: !tensor {tile.name = "A"}, %v: f32, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %c0 = arith.constant 0 : i32
    %c32 = arith.constant 32 : i32
    %s = tile.alloc "s" : !shared
    %low = tile.slice %s[%c0] dims [0] : !shared -> !half
    %high = tile.slice %s[%c32] dims [0] : !shared -> !half
    tile.fill %low, %v : !half
    tile.fill %high, %v : !half
    // expected-remark @+1 {{needs a barrier}}
    %first = tile.load %s[%n] : !shared
    %second = tile.load %s[%x] : !shared
  }
  return
}

func.func @tma_needs_a_fence_too(%A: !tensor {tile.name = "A"}, %v: f32, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : !shared
    tile.fill %s, %v : !shared
    // expected-remark @+1 {{needs a fence; needs a barrier}}
    tile.tma_store %s to %A : !shared to !tensor
  }
  return
}

func.func @an_unknown_op_is_ordered_on_both_sides(%v: f32, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : !shared
    tile.fill %s, %v : !shared
    // expected-remark @+1 {{needs a barrier}}
    func.call @unknown() : () -> ()
    // expected-remark @+1 {{needs a barrier}}
    %read = tile.load %s[%n] : !shared
  }
  return
}
