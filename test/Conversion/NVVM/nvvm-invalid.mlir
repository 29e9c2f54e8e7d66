// RUN: tile-opt %s --convert-tile-to-nvvm --split-input-file --verify-diagnostics

// expected-error @+1 {{cpu is not an NVIDIA chip}}
module attributes {tile.target = "cpu"} {}

// -----

module attributes {tile.target = "sm_90a"} {
func.func @fragment_without_a_layout(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    // expected-error @+1 {{has no layout; run --tile-infer-layouts first}}
    %f = tile.alloc "f" : !tile.fragment<64xf32>
  }
  return
}
}

// -----

module attributes {tile.target = "sm_90a"} {
func.func @loop_without_a_layout(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    // expected-error @+1 {{has no layout; run --tile-infer-layouts and --tile-distribute-copies first}}
    tile.parallel (%i) in (64) {}
  }
  return
}
}

// -----

module attributes {tile.target = "sm_90a"} {
func.func @copy_without_threads(%A: memref<64xf32>, %B: memref<64xf32>, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    // expected-error @+1 {{has no threads yet; run --tile-distribute-copies first}}
    linalg.copy ins(%A : memref<64xf32>) outs(%B : memref<64xf32>)
  }
  return
}
}

// -----

module attributes {tile.target = "sm_90a"} {
func.func @buffer_without_a_place(%v: f32, %n: i32) {
  // expected-error @+1 {{run --tile-allocate-shared first}}
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : memref<64xf32, #tile.shared>
    tile.store %v, %s[%x] : memref<64xf32, #tile.shared>
  }
  return
}
}

// -----

module attributes {tile.target = "sm_80"} {
func.func @tma_on_ampere(%A: memref<64xf32> {tile.aligned}, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" {offset = 0} : memref<64xf32, #tile.shared>
    // expected-error @+1 {{is not a copy that TMA can make on sm_80}}
    tile.tma_store %s to %A : memref<64xf32, #tile.shared> to memref<64xf32>
  }
  return
}
}

// -----

module attributes {tile.target = "sm_90a"} {
func.func @gemm_without_an_instruction(%A: memref<64x64xf32>, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    // expected-error @+1 {{has no instruction that suits its layouts}}
    tile.gemm %A, %A, %A : memref<64x64xf32>, memref<64x64xf32>, memref<64x64xf32>
  }
  return
}
}

// -----

module attributes {tile.target = "sm_90a"} {
func.func @foreign_op(%A: memref<64xf32>, %i: index, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    // expected-error @+1 {{'memref.load' op}}
    %v = memref.load %A[%i] : memref<64xf32>
  }
  return
}
}

// -----

module attributes {tile.target = "sm_90a"} {
func.func @access_on_the_host(%A: memref<64xf32>, %n: i32) {
  // expected-error @+1 {{touches memory, so it must stand inside a kernel}}
  %v = tile.load %A[%n] : memref<64xf32>
  return
}
}

// -----

module attributes {tile.target = "sm_90a"} {
// expected-error @+1 {{takes scalars and strided global memrefs with no offset}}
func.func @shared_argument(%s: memref<64xf32, #tile.shared>) {
  return
}
}

// -----

module attributes {tile.target = "sm_90a"} {
func.func @grid_from_a_float(%v: f32, %n: i32) {
  // expected-error @+1 {{can use only integer arithmetic on sizes and scalar arguments}}
  %blocks = arith.fptosi %v : f32 to i32
  tile.kernel "k" (%x, %y, %z) in (%blocks, %n, %n) threads 128 {}
  return
}
}
