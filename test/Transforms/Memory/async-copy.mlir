// RUN: tile-opt %s --tile-async-copy --split-input-file --verify-diagnostics=only-expected \
// RUN:   | FileCheck %s --implicit-check-not=tile.channel --implicit-check-not=tile.wait

!tensor = memref<64x64xf16>
!view = memref<64x64xf16, strided<[256, 1], offset: 64>>
!shared = memref<64x64xf16, #tile.shared>

module attributes {tile.target = "sm_90a", tile.options = {explain}} {

// CHECK-LABEL: @a_load_is_awaited_at_its_first_use(
// CHECK: %[[LOADS:.*]] = tile.channel <tma> depth 1
// CHECK: tile.produce %[[LOADS]] {
// CHECK-NEXT: tile.tma_load %arg0 to %s
// CHECK: tile.fill %other
// CHECK-NEXT: tile.wait %[[LOADS]]
// CHECK-NEXT: tile.copy %s to %other
// EXAMPLE: --tile-async-copy
func.func @a_load_is_awaited_at_its_first_use(%A: !tensor {tile.aligned, tile.name = "A"}, %v: f16, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : !shared
    %other = tile.alloc "other" : !shared
    // expected-remark @+1 {{[transfer operation=copy source=A dest=s engine=TMA]}}
    tile.copy %A to %s : !tensor to !shared
    tile.fill %other, %v : !shared
    tile.copy %s to %other : !shared to !shared
  }
  return
}

// CHECK-LABEL: @or_before_its_source_changes(
// CHECK: tile.channel <tma>
// CHECK: tile.wait
// CHECK-NEXT: tile.fill %arg0
func.func @or_before_its_source_changes(%A: !tensor {tile.aligned, tile.name = "A"}, %v: f16, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : !shared
    tile.copy %A to %s : !tensor to !shared
    tile.fill %A, %v : !tensor
  }
  return
}

// CHECK-LABEL: @upstream_copies_are_transfers_too(
// CHECK: tile.channel <tma>
// CHECK: tile.tma_load %subview to %s
// CHECK: tile.wait
// CHECK-NEXT: tile.tma_store %s to %arg1 :
// CHECK-NOT: .copy
func.func @upstream_copies_are_transfers_too(
    %A: memref<256x256xf16> {tile.aligned, tile.name = "A"}, %B: !tensor {tile.aligned, tile.name = "B"}, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : !shared
    %view = memref.subview %A[0, 64] [64, 64] [1, 1] : memref<256x256xf16> to !view
    linalg.copy ins(%view : !view) outs(%s : !shared)
    memref.copy %s, %B : !shared to !tensor
  }
  return
}

// CHECK-LABEL: @a_store_drains_if_the_block_reads_it_back(
// CHECK: tile.tma_store %s to %arg0 {drain}
func.func @a_store_drains_if_the_block_reads_it_back(%A: !tensor {tile.aligned, tile.name = "A"}, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : !shared
    tile.copy %s to %A : !shared to !tensor
    %v = tile.load %A[%x, %y] : !tensor
  }
  return
}

// CHECK-LABEL: @a_gather_uses_cp_async(
// CHECK: tile.channel <cp_async>
// CHECK: tile.produce
// CHECK-NEXT: tile.parallel
// CHECK: tile.async_load %arg0{{ ?}}[%{{.*}}, %j] to %s{{ ?}}[%i, %j]
// CHECK: tile.wait
func.func @a_gather_uses_cp_async(%A: !tensor {tile.aligned, tile.name = "A"}, %rows: memref<64xi32>, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : !shared
    // expected-remark @+1 {{engine=cp.async bytes=16 not_tma=a loop of element copies}}
    tile.parallel (%i, %j) in (64, 64) {
      %row = tile.load %rows[%i] : memref<64xi32>
      %v = tile.load %A[%row, %j] : !tensor
      tile.store %v, %s[%i, %j] : !shared
    }
  }
  return
}

// CHECK-LABEL: @a_request_is_honoured(
// CHECK: tile.channel <cp_async>
// CHECK: tile.async_load
// CHECK: tile.wait
func.func @a_request_is_honoured(%A: !tensor {tile.aligned, tile.name = "A"}, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : !shared
    // expected-remark @+1 {{engine=cp.async bytes=16 choice=asked]}}
    tile.copy %A to %s {engine = #tile.engine<cp_async>} : !tensor to !shared
  }
  return
}

// CHECK-LABEL: @unaligned_and_converting_copies_stay(
// CHECK-COUNT-2: tile.copy
func.func @unaligned_and_converting_copies_stay(
    %A: !tensor {tile.name = "A"}, %B: memref<64x64xf32> {tile.aligned, tile.name = "B"}, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : !shared
    // expected-remark @+1 {{16-byte aligned async_engine=cp.async not_async=no run of 4 bytes}}
    tile.copy %A to %s : !tensor to !shared
    // expected-remark @+1 {{not_tma=the copy converts}}
    tile.copy %B to %s : memref<64x64xf32> to !shared
  }
  return
}

// CHECK-LABEL: @plain_loads_get_a_channel_where_they_can_run_ahead(
// CHECK: tile.channel <threads>
// CHECK: tile.produce
// CHECK-NEXT: tile.copy %arg0 to %s
// CHECK: tile.wait
func.func @plain_loads_get_a_channel_where_they_can_run_ahead(%A: !tensor, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : !shared
    scf.for %k = %c0 to %n step %c1 : i32 {
      tile.copy %A to %s : !tensor to !shared
    } {tile.num_stages = 2}
  }
  return
}

}

// -----

!shared = memref<64x64xf16, #tile.shared<swizzle = 128>>

module attributes {tile.target = "sm_80", tile.options = {explain}} {

// CHECK-LABEL: @ampere_loads_by_cp_async_and_stores_plainly(
// CHECK: tile.channel <cp_async>
// CHECK: tile.async_load %arg0{{.*}} to %s
// CHECK: tile.wait
// CHECK-NEXT: linalg.copy ins(%s :
func.func @ampere_loads_by_cp_async_and_stores_plainly(%A: memref<64x64xf16> {tile.aligned, tile.name = "A"}, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : !shared
    // expected-remark @+1 {{engine=cp.async bytes=16 not_tma=sm_80}}
    linalg.copy ins(%A : memref<64x64xf16>) outs(%s : !shared)
    linalg.copy ins(%s : !shared) outs(%A : memref<64x64xf16>)
  }
  return
}

}

// -----

module attributes {tile.target = "sm_80"} {

func.func @an_impossible_request_is_refused(%A: memref<64xf32> {tile.aligned, tile.name = "A"}, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : memref<64xf32, #tile.shared>
    // expected-error @+1 {{copy 'A' to 's': TMA was asked for, but sm_80 has none; drop prefer_instruction}}
    tile.copy %A to %s {engine = #tile.engine<tma>} : memref<64xf32> to memref<64xf32, #tile.shared>
  }
  return
}

}

// -----

!image = memref<?x8x8x64xf16>
!swizzled = memref<64x128xf16, #tile.shared<swizzle = 128>>
!tensor = memref<?x64xf16>
!region = !tile.region<64x64xf16>
!shared = memref<64x64xf16, #tile.shared>

module attributes {tile.target = "sm_90a", tile.options = {explain}} {

// CHECK-LABEL: @an_im2col_has_a_tap_for_each_atom_column(
// CHECK: tile.channel <tma>
// CHECK: tile.tma_im2col %arg0{{.*}} taps{{ ?}}[{{(%[^,]+, ){5}%[^,]+}}] to %s
// CHECK: tile.wait
func.func @an_im2col_has_a_tap_for_each_atom_column(%A: !image {tile.aligned, tile.name = "A"}, %n: i32) {
  %c0 = arith.constant 0 : i32
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : !swizzled
    tile.im2col %A[%x, %c0] to %s window <size = 3, stride = 1, dilation = 1, pad = 1>
        : !image to !swizzled
  }
  return
}

// CHECK-LABEL: @a_tensor_map_can_end_only_where_the_host_knows(
// CHECK-DAG: tile.channel <tma>
// CHECK-DAG: tile.channel <cp_async>
// CHECK: tile.tma_load
// CHECK: tile.wait
// CHECK: tile.async_load
// CHECK: tile.wait
func.func @a_tensor_map_can_end_only_where_the_host_knows(%A: !tensor {tile.aligned, tile.name = "A"}, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c64 = arith.constant 64 : i32
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : !shared
    %left = arith.subi %n, %x : i32
    %known = tile.slice %A[%x, %c0] dims [0, 1] limits(%left, %c64) : !tensor -> !region
    tile.copy %known to %s : !region to !shared
    %unknown = tile.slice %A[%x, %c0] dims [0, 1] limits(%y, %c64) : !tensor -> !region
    // expected-remark @+1 {{not_tma=the end of the slice of 'A'}}
    tile.copy %unknown to %s : !region to !shared
  }
  return
}

}
