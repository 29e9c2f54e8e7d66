// RUN: tile-opt %s --split-input-file --verify-diagnostics

func.func @tma_load_outside_a_produce(%A: memref<8x8xf32>, %s: memref<8x8xf32, #tile.shared>) {
  // expected-error @+1 {{must either stand in a 'tile.produce' or name a barrier}}
  tile.tma_load %A to %s : memref<8x8xf32> to memref<8x8xf32, #tile.shared>
  return
}

// -----

func.func @tma_store_between_shapes(%s: memref<8x8xf32, #tile.shared>, %A: memref<64xf32>) {
  // expected-error @+1 {{needs equal shapes}}
  tile.tma_store %s to %A : memref<8x8xf32, #tile.shared> to memref<64xf32>
  return
}

// -----

func.func @async_load_outside_a_loop(%A: memref<8x8xf32>, %i: i32, %s: memref<8x8xf32, #tile.shared>) {
  // expected-error @+1 {{must stand in a parallel loop, or have a width}}
  tile.async_load %A[%i, %i] to %s[%i, %i] : memref<8x8xf32> to memref<8x8xf32, #tile.shared>
  return
}
