// RUN: tile-opt %s --tile-print-aliases --verify-diagnostics -o /dev/null

!tensor = memref<64xf32>
!shared = memref<64xf32, #tile.shared>

func.func @arguments_and_allocations_are_distinct(%A: !tensor {tile.name = "A"}, %B: !tensor {tile.name = "B", tile.aliased}, %v: f32, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : !shared
    tile.fill %A, %v : !tensor
    tile.fill %B, %v : !tensor
    tile.fill %s, %v : !shared
  }
  return
}

// EXAMPLE: --tile-print-aliases
func.func @aliased_arguments_overlap_through_views(%A: !tensor {tile.name = "A", tile.aliased},
    %B: !tensor {tile.name = "B", tile.aliased}, %v: f32, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %square = tile.view %A : !tensor -> memref<8x8xf32>
    %read = tile.load %B[%n] : !tensor
    // expected-remark @+1 {{may also change 'B'}}
    tile.fill %square, %v : memref<8x8xf32>
  }
  return
}

func.func @an_address_may_be_any_tensor_but_no_shared_buffer(%A: !tensor {tile.name = "A"}, %address: i64, %v: f32, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : !shared
    %pointed = tile.from_address %address : !tensor
    tile.copy %A to %s : !tensor to !shared
    // expected-remark @+1 {{may also change 'A'}}
    tile.fill %pointed, %v : !tensor
  }
  return
}
