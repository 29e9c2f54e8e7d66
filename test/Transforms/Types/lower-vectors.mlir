// RUN: tile-opt %s --split-input-file --tile-lower-vectors --canonicalize \
// RUN:   | FileCheck %s --implicit-check-not=vector
// RUN: tile-opt %s --split-input-file --tile-compile=target=cpu --emit=asm -o %t
// RUN: tile-opt %s --split-input-file --tile-compile=target=sm_90a --emit=asm -o %t

// CHECK-LABEL: @lanes_are_neighbours_in_a_row(
// CHECK-SAME: %[[A:.*]]: memref<4x16xf16>
// CHECK: tile.parallel (%[[I:.*]], %[[J:.*]]) in (4, 8)
// CHECK-NEXT: %[[FIRST:.*]] = arith.muli %[[J]], %c2_i32
// CHECK-NEXT: %[[SECOND:.*]] = arith.addi %[[FIRST]], %c1_i32
// CHECK-NEXT: tile.load %[[A]] [%[[I]], %[[FIRST]]]
// CHECK-NEXT: tile.load %[[A]] [%[[I]], %[[SECOND]]]
// CHECK-COUNT-2: arith.negf {{.*}} : f16
// CHECK-COUNT-2: tile.store
// EXAMPLE: --tile-lower-vectors --canonicalize
func.func @lanes_are_neighbours_in_a_row(%A: memref<4x8xvector<2xf16>>, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 32 {
    tile.parallel (%i, %j) in (4, 8) {
      %pair = tile.load %A[%i, %j] : memref<4x8xvector<2xf16>>
      %negated = arith.negf %pair : vector<2xf16>
      tile.store %negated, %A[%i, %j] : memref<4x8xvector<2xf16>>
    }
  }
  return
}

// -----

// CHECK-LABEL: @a_copy_of_rows_stays_a_copy(
// CHECK: tile.slice %{{.*}} [%c8_i32, %c16_i32] dims [0, 1] : memref<?x64xf32> -> !tile.region<8x32xf32>
// CHECK: tile.copy {{.*}} to !tile.fragment<8x32xbf16>
// CHECK: tile.parallel (%{{.*}}) in (8)
// CHECK-COUNT-4: tile.store
func.func @a_copy_of_rows_stays_a_copy(%A: memref<?x16xvector<4xf32>>, %B: memref<8xvector<4xbf16>>,
                                       %n: i32) {
  %c4 = arith.constant 4 : i32
  %c8 = arith.constant 8 : i32
  %c0 = arith.constant 0 : i32
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 32 {
    %tile = tile.alloc "tile" : !tile.fragment<8x8xvector<4xbf16>>
    %rows = tile.slice %A[%c8, %c4] dims [0, 1]
        : memref<?x16xvector<4xf32>> -> !tile.region<8x8xvector<4xf32>>
    tile.copy %rows to %tile : !tile.region<8x8xvector<4xf32>> to !tile.fragment<8x8xvector<4xbf16>>
    %column = tile.slice %tile[%c0, %c4] dims [0]
        : !tile.fragment<8x8xvector<4xbf16>> -> !tile.region<8xvector<4xbf16>>
    tile.copy %column to %B : !tile.region<8xvector<4xbf16>> to memref<8xvector<4xbf16>>
  }
  return
}

// -----

// CHECK-LABEL: @a_loop_carries_each_lane(
// CHECK: scf.for {{.*}} -> (i16, i16)
// CHECK: arith.shli %{{.*}}, %c16_i32
// CHECK: tile.store %{{.*}} : memref<1xi32>
func.func @a_loop_carries_each_lane(%A: memref<1xi32>, %n: i32, %v: i16) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  tile.kernel "k" (%x, %y, %z) in (%c1, %c1, %c1) threads 32 {
    %start = arith.constant dense<[3, 5]> : vector<2xi16>
    %step = vector.broadcast %v : i16 to vector<2xi16>
    %last = scf.for %k = %c0 to %n step %c1 iter_args(%pair = %start) -> vector<2xi16> : i32 {
      %next = arith.muli %pair, %step : vector<2xi16>
      scf.yield %next : vector<2xi16>
    }
    %words = vector.bitcast %last : vector<2xi16> to vector<1xi32>
    %word = vector.extract %words[0] : i32 from vector<1xi32>
    tile.store %word, %A[%c0] : memref<1xi32>
  }
  return
}

// -----

// CHECK-LABEL: @an_index_that_could_wrap_is_widened(
// CHECK: arith.extsi %{{.*}} : i32 to i64
// CHECK: arith.muli %{{.*}}, %c4_i64
func.func @an_index_that_could_wrap_is_widened(%A: memref<8xvector<4xui8>>, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 32 {
    %ones = arith.constant dense<1> : vector<4xi8>
    tile.store %ones, %A[%n] : memref<8xvector<4xui8>>
  }
  return
}

// -----

// CHECK: #[[LANES:.*]] = #tile.layout<registers = [d0(2, 1), d0(2, 64)], threads = [d0(32, 2)]>
// CHECK: @the_lanes_of_a_pinned_element_stay_in_its_thread(
// CHECK: tile.alloc "tile" {pin = #tile.pin<layout = #[[LANES]]>} : !tile.fragment<128xf32>
func.func @the_lanes_of_a_pinned_element_stay_in_its_thread(%A: memref<64xvector<2xf32>>, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 32 {
    %tile = tile.alloc "tile"
        {pin = #tile.pin<layout = #tile.layout<registers = [d0(2, 32)], threads = [d0(32, 1)]>>}
        : !tile.fragment<64xvector<2xf32>>
    tile.copy %tile to %A : !tile.fragment<64xvector<2xf32>> to memref<64xvector<2xf32>>
  }
  return
}
