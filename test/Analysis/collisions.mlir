// RUN: tile-opt %s --tile-print-collisions --verify-diagnostics -o /dev/null

!tensor = memref<64xi32>

// EXAMPLE: --tile-print-collisions
func.func @iterations_meet_where_their_indices_do(%A: !tensor {tile.name = "A"}, %B: !tensor, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %c2 = arith.constant 2 : i32
    // expected-remark @+1 {{'A' has no collision}}
    tile.parallel (%i) in (32) {
      %even = arith.muli %i, %c2 : i32
      tile.store %i, %A[%even] : !tensor
    }
    // expected-remark @+1 {{'A' certainly collides}}
    tile.parallel (%i) in (32) {
      %half = arith.floordivsi %i, %c2 : i32
      tile.store %i, %A[%half] : !tensor
    }
    // expected-remark @+1 {{'A' may collide}}
    tile.parallel (%i) in (32) {
      %place = tile.load %B[%i] : !tensor
      tile.store %i, %A[%place] : !tensor
    }
  }
  return
}
