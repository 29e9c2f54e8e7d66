// RUN: tile-opt %s --split-input-file --tile-compile=target=sm_90a --verify-diagnostics

// expected-error @+1 {{each row of packed elements is whole bytes}}
func.func @odd_row(%A: memref<3x5xi4>) {
  return
}

// -----

// expected-error @+1 {{each row of packed elements is whole bytes}}
func.func @odd_pitch(%A: memref<3x4xi4, strided<[7, 1]>>) {
  return
}

// -----

// expected-error @+1 {{the last stride of such elements is 1}}
func.func @spread_lanes(%A: memref<4xvector<2xf16>, strided<[2]>>) {
  return
}

// -----

// expected-error @+1 {{the language has no such elements}}
func.func @three_lanes(%A: memref<4xvector<3xf16>>) {
  return
}

// -----

// expected-error @+1 {{pass it in a buffer}}
func.func @vector_argument(%v: vector<2xf16>) {
  return
}

// -----

func.func @odd_shared_tile(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 32 {
    // expected-error @+1 {{each row of packed elements is whole bytes}}
    %a = tile.alloc "a" : memref<7xui4, #tile.shared>
  }
  return
}

// -----

func.func @fragment_seen_as_memory(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 32 {
    %a = tile.alloc "a" : !tile.fragment<8xf32>
    // expected-error @+1 {{cannot change the memory space}}
    %b = tile.view %a : !tile.fragment<8xf32> -> memref<8xf32>
  }
  return
}

// -----

func.func @view_of_half_the_bits(%A: memref<8xi8>, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 32 {
    // expected-error @+1 {{cannot change the number of bits}}
    %b = tile.view %A : memref<8xi8> -> memref<8xi4>
  }
  return
}

// -----

func.func @copy_between_lane_counts(%A: memref<8xvector<2xf16>>, %B: memref<8xf32>, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 32 {
    // expected-error @+1 {{cannot convert}}
    tile.copy %A to %B : memref<8xvector<2xf16>> to memref<8xf32>
  }
  return
}

// -----

func.func @arithmetic_on_a_storage_type(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 32 {
    %a = arith.trunci %n : i32 to i4
    // expected-error @+1 {{only for storage}}
    %b = arith.addi %a, %a : i4
  }
  return
}

// -----

func.func @nearest_power_of_two(%v: f32, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 32 {
    // expected-error @+1 {{only upward}}
    %a = arith.truncf %v : f32 to f8E8M0FNU
  }
  return
}

// -----

func.func @run_time_lane(%v: f32, %at: index, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 32 {
    %a = vector.broadcast %v : f32 to vector<2xf32>
    // expected-error @+1 {{needs a constant position}}
    %b = vector.extract %a[%at] : f32 from vector<2xf32>
  }
  return
}

// -----

func.func @index_outside_a_view(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 32 {
    %c8 = arith.constant 8 : i32
    %a = tile.alloc "a" : !tile.fragment<32xf32>
    %rows = tile.view %a : !tile.fragment<32xf32> -> !tile.fragment<4x8xf32>
    // expected-error @+1 {{index 8 is outside dimension 1 of a view of 'a'}}
    %e = tile.load %rows[%x, %c8] : !tile.fragment<4x8xf32>
  }
  return
}

// -----

func.func @tma_from_half_a_byte(%A: memref<64xi4>, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 32 {
    %a = tile.alloc "a" : memref<32xi4, #tile.shared>
    %part = tile.slice %A[%x] dims [0] : memref<64xi4> -> !tile.region<32xi4>
    // expected-error @+1 {{the threads themselves must copy}}
    tile.copy %part to %a {engine = #tile.engine<tma>} : !tile.region<32xi4> to memref<32xi4, #tile.shared>
  }
  return
}

// -----

func.func @gemm_of_vectors(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 32 {
    %a = tile.alloc "a" : !tile.fragment<16x16xvector<2xf16>>
    %c = tile.alloc "c" : !tile.fragment<16x16xf32>
    // expected-error @+1 {{this cannot take 'a'}}
    tile.gemm %a, %a, %c : !tile.fragment<16x16xvector<2xf16>>,
        !tile.fragment<16x16xvector<2xf16>>, !tile.fragment<16x16xf32>
  }
  return
}

// -----

func.func @an_index_cast_to_a_storage_type(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 32 {
    %size = arith.index_cast %n : i32 to index
    // expected-error @+1 {{only for storage; cast to i32 first}}
    %a = arith.index_cast %size : index to i4
  }
  return
}

// -----

func.func @an_asynchronous_copy_that_converts(%A: memref<64xf16>, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 32 {
    %s = tile.alloc "s" : memref<64xf32, #tile.shared>
    // expected-error @+1 {{can neither convert nor fill with anything but zero}}
    tile.copy %A to %s {is_async} : memref<64xf16> to memref<64xf32, #tile.shared>
  }
  return
}
