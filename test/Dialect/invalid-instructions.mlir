// RUN: tile-opt %s --split-input-file --verify-diagnostics

func.func @short_row(%tile: memref<8x8xf16, #tile.shared>, %i: i32) {
  %row = tile.slice %tile[%i, %i] dims [1] : memref<8x8xf16, #tile.shared> -> !tile.region<4xf16>
  // expected-error @+1 {{needs 16 bytes of a row of shared memory}}
  %word = tile.load_matrix %row : !tile.region<4xf16> -> i32
  return
}

// -----

func.func @format(%w: i32) {
  // expected-error @+1 {{has no instruction that multiplies f16; trap by f16 into f16}}
  %sums:2 = tile.warp_mma [16, 8, 8] "f16; trap" "f16" "f16" (%w, %w) (%w) (%w, %w)
      : (i32, i32) (i32) (i32, i32) -> i32, i32
  return
}

// -----

func.func @registers(%w: i32) {
  // expected-error @+1 {{does not have the registers that its instruction takes and gives}}
  %sums:2 = tile.warp_mma [16, 8, 16] "f16" "f16" "f16" (%w, %w) (%w) (%w, %w)
      : (i32, i32) (i32) (i32, i32) -> i32, i32
  return
}

// -----

func.func @placeholder(%x: f32) {
  // expected-error @+1 {{neither doubled nor the number of an operand}}
  %y = tile.call_extern "f" (%x : f32) -> f32 {ptx = "add.f32 $0, $1, $2;"}
  return
}

// -----

func.func @undeclared_buffer(%A: memref<8xf32>, %i: i32) {
  %start = tile.slice %A[%i] dims [0] : memref<8xf32> -> !tile.region<1xf32>
  // expected-error @+1 {{can point only into the buffers that it reads or writes}}
  tile.call_extern "f" pointers(%start : !tile.region<1xf32>) {ptx = ""}
  return
}

// -----

func.func @metadata(%a: !tile.fragment<16x16xf16>, %b: !tile.fragment<32x8xf16>,
                    %c: !tile.fragment<16x8xf32>, %e: !tile.fragment<16x1xi16>) {
  // expected-error @+1 {{needs an i16 of metadata for each four groups of a row}}
  tile.gemm %a, %b, %c sparse(%e : !tile.fragment<16x1xi16>)
      : !tile.fragment<16x16xf16>, !tile.fragment<32x8xf16>, !tile.fragment<16x8xf32>
  return
}
