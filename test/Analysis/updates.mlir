// RUN: tile-opt %s --tile-print-updates --verify-diagnostics -o /dev/null

!tensor = memref<64xi32>

// EXAMPLE: --tile-print-updates
func.func @a_store_may_combine_into_what_its_element_held(%A: !tensor, %B: !tensor, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    tile.parallel (%i) in (32) {
      %old = tile.load %A[%x] : !tensor
      %new = arith.maxsi %i, %old : i32
      // expected-remark @+1 {{combines by max}}
      tile.store %new, %A[%x] : !tensor
    }
    tile.parallel (%i) in (32) {
      %old = tile.load %A[%x] : !tensor
      %new = arith.addi %old, %i : i32
      // expected-remark @+1 {{combines by add; its values are used elsewhere}}
      tile.store %new, %A[%x] : !tensor
      tile.store %old, %B[%i] : !tensor
    }
    tile.parallel (%i) in (32) {
      %old = tile.load %A[%x] : !tensor
      %new = arith.subi %i, %old : i32
      tile.store %new, %A[%x] : !tensor
    }
  }
  return
}
