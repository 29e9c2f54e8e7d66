// RUN: tile-opt %s --tile-emulate-narrow-types | FileCheck %s

// The source is saved first, and the copy back must still add.
// CHECK-LABEL: @from_a_view_of_the_same_tensor(
// CHECK: tile.atomic
func.func @from_a_view_of_the_same_tensor(%A: memref<64xi32>, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 32 {
    %nibbles = tile.view %A : memref<64xi32> -> memref<512xi4>
    %part = tile.slice %nibbles[%n] dims [0] : memref<512xi4> -> !tile.region<64xi4>
    tile.copy %part to %A {adds} : !tile.region<64xi4> to memref<64xi32>
  }
  return
}
