// Every op keeps its optional parts through its own syntax, the generic one and bytecode.

// RUN: tile-opt %s --verify-roundtrip --mlir-print-op-generic | tile-opt | FileCheck %s

!shared = memref<64x64xf16, #tile.shared<swizzle = 128>>
!region = !tile.region<64x64xf16>
!acc = !tile.fragment<64x64xf32>

// Digits of radix one vanish, and digits that continue each other merge.
// CHECK: #[[LAYOUT:.*]] = #tile.layout<registers = [d0(4, 1)], threads = [d0(16, 4), copies(2)]>
#layout = #tile.layout<registers = [d0(2, 1), d1(1, 1), d0(2, 2)], threads = [d0(16, 4), copies(2)]>

// CHECK-LABEL: @control
// CHECK: tile.kernel "k" (%bx, %by, %bz) in (%arg0, %arg0, %arg0) threads 256 attributes {raster_columns, raster_group = 8 : i64, shared_bytes = 16 : i64} {
// CHECK:   tile.parallel (%i, %j) in (%arg0, 8) attributes {max_vector = 4 : i64} {
// CHECK:   tile.roles threads [128, 256) registers 24 {
// CHECK:     tile.roles threads [128, 160) {
// CHECK:       tile.parallel (%i) in (64) attributes {layout = #[[LAYOUT]]} {
// CHECK:   } threads [0, 128) {
// CHECK:     tile.barrier
func.func @control(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 256
      attributes {raster_group = 8, raster_columns, shared_bytes = 16} {
    tile.parallel (%a, %b) in (%n, 8) attributes {max_vector = 4} {}
    tile.roles threads [128, 256) registers 24 {
      tile.roles threads [128, 160) {
        tile.parallel (%a) in (64) attributes {layout = #layout} {}
      }
    } threads [0, 128) {
      tile.barrier
    }
  }
  return
}

// CHECK-LABEL: @memory
// CHECK: %row = tile.alloc "row" : !tile.fragment<64xf32, #[[LAYOUT]]>
// CHECK: %count = tile.alloc "count" : memref<ui8, #tile.local>
// CHECK: tile.view %arg0(%arg1) : memref<?x64xf16> -> memref<?xi32>
// CHECK: tile.view %arg0(%arg2 : i64) : memref<?x64xf16> -> memref<?xi8>
// CHECK: %[[ODD:.*]] = tile.slice %arg0{{ ?}}[%arg2 : i64, %arg1] dims [0] steps [-2] limits(%arg1) : memref<?x64xf16> -> !tile.region<64xf16>
// CHECK: tile.load %arg0{{ ?}}[%arg2 : i64, %arg1] if %arg3 {fill = 1.000000e+00 : f16} : memref<?x64xf16>
// CHECK: tile.store %arg4, %count{{ ?}}[] : memref<ui8, #tile.local>
// CHECK: tile.copy %[[ODD]] to %row {disable_tma, engine = #tile.engine<threads>, eviction = #tile.eviction<evict_first>, fill = 2.000000e+00 : f16, max_vector = 2 : i64}
// CHECK: tile.copy %row to %arg5 : !tile.fragment<64xf32, #[[LAYOUT]]> to tensor<64xf32> -> tensor<64xf32>
// CHECK: tile.fill %count, %arg4 : memref<ui8, #tile.local>
func.func @memory(%A: memref<?x64xf16>, %i: i32, %far: i64, %p: i1, %byte: i8, %t: tensor<64xf32>) {
  %0 = tile.alloc "row" : !tile.fragment<64xf32, #layout>
  %1 = tile.alloc "count" : memref<ui8, #tile.local>
  %2 = tile.view %A(%i) : memref<?x64xf16> -> memref<?xi32>
  %bytes = tile.view %A(%far : i64) : memref<?x64xf16> -> memref<?xi8>
  %3 = tile.slice %A[%far : i64, %i] dims [0] steps [-2] limits(%i)
      : memref<?x64xf16> -> !tile.region<64xf16>
  %4 = tile.load %A[%far : i64, %i] if %p {fill = 1.0 : f16} : memref<?x64xf16>
  tile.store %byte, %1[] : memref<ui8, #tile.local>
  tile.copy %3 to %0 {fill = 2.0 : f16, max_vector = 2, engine = #tile.engine<threads>,
                      eviction = #tile.eviction<evict_first>, disable_tma}
      : !tile.region<64xf16> to !tile.fragment<64xf32, #layout>
  %5 = tile.copy %0 to %t : !tile.fragment<64xf32, #layout> to tensor<64xf32> -> tensor<64xf32>
  tile.fill %1, %byte : memref<ui8, #tile.local>
  return
}

// CHECK-LABEL: @compute
// CHECK: tile.gemm %arg0, %arg0, %arg1 {policy = #tile.policy<full_row>, precision = #tile.precision<ieee>, transpose_a, transpose_b} :
// CHECK: tile.gemm async %arg0, %arg0, %arg1 clear %arg3 {mma = #tile.mma<warpgroup, warps = [4, 1]>} :
// CHECK: tile.gemm_wait 1{{$}}
// CHECK: tile.gemm_wait 0 retires %arg0, %arg1 :
// CHECK: tile.reduce <maximum> %arg1 into %arg2 dim 0 : !tile.fragment<64x64xf32>, !tile.fragment<1x64xf32>
// CHECK: tile.mod %arg4, %arg4 : i64
func.func @compute(%s: !shared, %c: !acc, %row: !tile.fragment<1x64xf32>, %p: i1, %n: i64) {
  tile.gemm %s, %s, %c {transpose_a, transpose_b, precision = #tile.precision<ieee>, policy = #tile.policy<full_row>}
      : !shared, !shared, !acc
  tile.gemm async %s, %s, %c clear %p {mma = #tile.mma<warpgroup, warps = [4, 1]>}
      : !shared, !shared, !acc
  tile.gemm_wait 1
  tile.gemm_wait 0 retires %s, %c : !shared, !acc
  tile.reduce <maximum> %c into %row dim 0 : !acc, !tile.fragment<1x64xf32>
  %0 = tile.mod %n, %n : i64
  return
}

// CHECK-LABEL: @channels
// CHECK: %[[BULK:.*]] = tile.channel <tma> depth 2 from [0, 128) to [0, 128) {offset = 16384 : i64}
// CHECK: %[[EACH:.*]] = tile.channel <cp_async> depth 1 from [0, 128) to [0, 128)
// CHECK: tile.channel <threads> depth 1 from [0, 32), [32, 64) to [64, 96), [96, 128) {in_turns}
// CHECK: %slots = tile.alloc "slots" for %[[BULK]] {offset = 0 : i64} : memref<64x64xf16, #tile.shared<swizzle = 128>>
// CHECK: tile.produce %[[BULK]] into %[[FREE:.*]] {
// CHECK:   %[[TO:.*]] = tile.slot_view %slots[%[[FREE]]] :
// CHECK:   tile.tma_load %arg1 to %[[TO]] {eviction = #tile.eviction<evict_last>} :
// CHECK: tile.produce %[[EACH]] {
// CHECK:   tile.async_load %arg0{{ ?}}[%i, %j] to %arg3{{ ?}}[%j, %i] if %arg2 :
// CHECK: tile.skip %[[EACH]]
// CHECK: tile.wait %[[EACH]] ahead 1
// CHECK: %[[SLOT:.*]] = tile.wait %[[BULK]]{{$}}
// CHECK: tile.fence{{$}}
// CHECK: tile.fence global
// CHECK: tile.tma_store %arg3 to %arg1 {drain} :
// CHECK: tile.release %[[BULK]][%[[SLOT]]]
// CHECK: tile.slot_view %lowered[%arg4 : i32] :
func.func @channels(%A: memref<?x64xf16>, %r: !region, %p: i1, %plain: !shared, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %bulk = tile.channel <tma> depth 2 from [0, 128) to [0, 128) {offset = 16384}
    %each = tile.channel <cp_async> depth 1 from [0, 128) to [0, 128)
    %many = tile.channel <threads> depth 1 from [0, 32), [32, 64) to [64, 96), [96, 128) {in_turns}
    %s = tile.alloc "slots" for %bulk {offset = 0} : !shared
    tile.produce %bulk into %free {
      %to = tile.slot_view %s[%free] : !shared
      tile.tma_load %r to %to {eviction = #tile.eviction<evict_last>} : !region to !shared
    }
    tile.produce %each {
      tile.parallel (%i, %j) in (64, 64) {
        tile.async_load %A[%i, %j] to %plain[%j, %i] if %p : memref<?x64xf16> to !shared
      }
    }
    tile.skip %each
    tile.wait %each ahead 1
    %slot = tile.wait %bulk
    tile.fence
    tile.fence global
    tile.tma_store %plain to %r {drain} : !shared to !region
    tile.release %bulk[%slot]
    %lowered = tile.alloc "lowered" {slots = 2} : !shared
    %copy = tile.slot_view %lowered[%n : i32] : !shared
  }
  return
}
