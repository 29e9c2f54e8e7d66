// RUN: tile-opt %s --tile-infer-layouts --split-input-file --verify-diagnostics=only-expected \
// RUN:   --mlir-print-local-scope | FileCheck %s --implicit-check-not="(scratch)"

!shared = memref<64x64xf16, #tile.shared>
!acc = !tile.fragment<64x64xf32>
!half = !tile.fragment<64x64xf16>
!tensor = memref<64x64xf32>

module attributes {tile.target = "sm_90a", tile.options = {explain}} {

// CHECK-LABEL: @a_gemm_lays_out_the_loops_around_it(
// CHECK: tile.alloc "s" : memref<64x64xf16, #tile.shared<swizzle = 128>>
// CHECK: tile.alloc "c" : !tile.fragment<64x64xf32, #tile.layout<[[ACC:registers = \[d1\(2, 1\), d0\(2, 8\), d1\(8, 8\)\], threads = \[d1\(4, 2\), d0\(8, 1\), d0\(4, 16\)\]]]>>
// CHECK: tile.parallel {{.*}} {layout = #tile.layout<[[ACC]]>}
// CHECK: tile.gemm %s, %s, %c {mma = #tile.mma<warpgroup, warps = [4, 1]>}
// CHECK: tile.parallel {{.*}} {layout = #tile.layout<[[ACC]]>}
// CHECK-NOT: tile.copy
func.func @a_gemm_lays_out_the_loops_around_it(%C: !tensor, %v: f32, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : !shared
    %c = tile.alloc "c" : !acc
    tile.fill %c, %v : !acc
    // expected-remark @+1 {{[gemm m=64 n=64 k=64 instruction=wgmma groups_m=1 groups_n=1 groups=warpgroups]}}
    tile.gemm %s, %s, %c : !shared, !shared, !acc
    tile.copy %c to %C : !acc to !tensor
  }
  return
}

// CHECK-LABEL: @a_broadcast_vector_is_held_by_the_threads_that_use_it(
// CHECK: tile.alloc "bias" : !tile.fragment<64xf32, #tile.layout<registers = [d0(2, 1), d0(8, 8)], threads = [d0(4, 2), copies(32)]>>
func.func @a_broadcast_vector_is_held_by_the_threads_that_use_it(%B: memref<64xf32>, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : !shared
    %c = tile.alloc "c" : !acc
    %bias = tile.alloc "bias" : !tile.fragment<64xf32>
    tile.copy %B to %bias : memref<64xf32> to !tile.fragment<64xf32>
    tile.parallel (%i, %j) in (64, 64) {
      %v = tile.load %bias[%j] : !tile.fragment<64xf32>
      tile.store %v, %c[%i, %j] : !acc
    }
    tile.gemm %s, %s, %c : !shared, !shared, !acc
  }
  return
}

// CHECK-LABEL: @chained_gemms_stay_in_registers(
// CHECK-COUNT-4: tile.alloc
// CHECK-NOT: tile.alloc
// CHECK: tile.gemm %p, %s, %o {mma = #tile.mma<warpgroup
func.func @chained_gemms_stay_in_registers(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : !shared
    %c = tile.alloc "c" : !acc
    %p = tile.alloc "p" : !half
    %o = tile.alloc "o" : !acc
    tile.gemm %s, %s, %c : !shared, !shared, !acc
    tile.copy %c to %p : !acc to !half
    tile.gemm %p, %s, %o : !half, !shared, !acc
  }
  return
}

// CHECK-LABEL: @a_transpose_reads_a_copy_in_another_layout(
// CHECK: tile.convert_layout %c to %[[COPY:[^ ]*]] :
// CHECK-SAME: to !tile.fragment<64x64xf32, #tile.layout<registers = [d0(2, 1), d1(2, 8), d0(8, 8)],
// CHECK: tile.load %[[COPY]]
// CHECK-NOT: tile.convert_layout
// CHECK: tile.load %[[COPY]]
func.func @a_transpose_reads_a_copy_in_another_layout(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : !shared
    %c = tile.alloc "c" : !acc
    %d = tile.alloc "d" : !acc
    tile.gemm %s, %s, %c : !shared, !shared, !acc
    tile.parallel (%i, %j) in (64, 64) {
      %v = tile.load %c[%j, %i] : !acc
      tile.store %v, %d[%i, %j] : !acc
    }
    tile.gemm %s, %s, %d : !shared, !shared, !acc
    tile.parallel (%i, %j) in (64, 64) {
      %v = tile.load %c[%j, %i] : !acc
      tile.store %v, %d[%i, %j] : !acc
    }
  }
  return
}

// CHECK-LABEL: @no_layout_serves_an_index_from_data(
// CHECK: %[[SCRATCH:.*]] = tile.alloc "c (scratch)" : memref<64x64xf32, #tile.shared
// CHECK: tile.store %{{.*}}, %[[SCRATCH]]
// CHECK: tile.load %[[SCRATCH]]
func.func @no_layout_serves_an_index_from_data(%Rows: memref<64xi32>, %C: !tensor, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : !shared
    %c = tile.alloc "c" : !acc
    tile.gemm %s, %s, %c : !shared, !shared, !acc
    // expected-remark @+1 {{[through-shared-memory buffer=c cause=no-layout}}
    tile.parallel (%i, %j) in (64, 64) {
      %row = tile.load %Rows[%i] : memref<64xi32>
      %v = tile.load %c[%row, %j] : !acc
      tile.store %v, %C[%i, %j] : !tensor
    }
  }
  return
}

// A thread has 32 elements of the accumulator, in two rows.
// CHECK-LABEL: @a_partial_keeps_one_register_for_each_row(
// CHECK: tile.alloc "partial" : !tile.fragment<64x4xf32, #tile.layout<registers = [d0(2, 8)], threads = [d1(4, 1), d0(8, 1), d0(4, 16)]>>
// CHECK: tile.parallel {{.*}} in (64, 4)
// CHECK: tile.accumulate <add> %partial
// CHECK: tile.reduce <add> %partial into %sums dim 1
func.func @a_partial_keeps_one_register_for_each_row(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %zero = arith.constant -0.0 : f32
    %s = tile.alloc "s" : !shared
    %c = tile.alloc "c" : !acc
    %partial = tile.alloc "partial" : !acc
    %sums = tile.alloc "sums" : !tile.fragment<64x1xf32>
    tile.gemm %s, %s, %c : !shared, !shared, !acc
    tile.fill %partial, %zero : !acc
    tile.parallel (%i, %j) in (64, 64) {
      %v = tile.load %c[%i, %j] : !acc
      // expected-remark @+1 {{[partial-per-thread values=2 buffer=partial]}}
      tile.accumulate <add> %partial[%i, %j], %v : f32 into !acc
    }
    tile.reduce <add> %partial into %sums dim 1 : !acc, !tile.fragment<64x1xf32>
  }
  return
}

// CHECK-LABEL: @a_partial_that_starts_from_another_value_stays_whole(
// CHECK: tile.alloc "partial" : !tile.fragment<64x64xf32
// CHECK-NOT: tile.accumulate
func.func @a_partial_that_starts_from_another_value_stays_whole(%v: f32, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %partial = tile.alloc "partial" : !acc
    %sums = tile.alloc "sums" : !tile.fragment<64x1xf32>
    tile.fill %partial, %v : !acc
    tile.parallel (%i, %j) in (64, 64) {
      tile.accumulate <add> %partial[%i, %j], %v : f32 into !acc
    }
    tile.reduce <add> %partial into %sums dim 1 : !acc, !tile.fragment<64x1xf32>
  }
  return
}

// Each of four warps holds sixteen rows of the accumulator.
// CHECK-LABEL: @only_a_scan_across_warps_needs_shared_memory(
// CHECK: tile.scan <add> %c dim 1 :
// CHECK-NEXT: tile.scan <max> %c dim 0 {reverse, segment = 16 : i64}
// CHECK-NEXT: tile.alloc "c (totals)" : memref<3x64xf32, #tile.shared
func.func @only_a_scan_across_warps_needs_shared_memory(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : !shared
    %c = tile.alloc "c" : !acc
    tile.gemm %s, %s, %c {policy = #tile.policy<full_row>} : !shared, !shared, !acc
    tile.scan <add> %c dim 1 : !acc
    // expected-remark @+1 {{[scan-across-warps segments=4]}}
    tile.scan <max> %c dim 0 {reverse} : !acc
  }
  return
}

// CHECK-LABEL: @only_a_reduction_across_warps_needs_shared_memory(
// CHECK-NOT: (partial)
// CHECK: tile.reduce <max> %c into %peak dim 1
// CHECK: tile.reduce <add> %c into {{.*}} dim 0
// CHECK: tile.alloc "sums (partial)" : memref<4x64xf32, #tile.shared
func.func @only_a_reduction_across_warps_needs_shared_memory(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : !shared
    %c = tile.alloc "c" : !acc
    %peak = tile.alloc "peak" : !tile.fragment<64x1xf32>
    %sums = tile.alloc "sums" : !tile.fragment<1x64xf32>
    tile.gemm %s, %s, %c : !shared, !shared, !acc
    tile.reduce <max> %c into %peak dim 1 : !acc, !tile.fragment<64x1xf32>
    // expected-remark @+1 {{[reduction-across-warps partials=4]}}
    tile.reduce <add> %c into %sums dim 0 : !acc, !tile.fragment<1x64xf32>
  }
  return
}

// CHECK-LABEL: @three_warpgroups_and_eighty_columns(
// CHECK: tile.alloc "b" : memref<64x80xf16, #tile.shared<swizzle = 32>>
// CHECK: tile.gemm {{.*}}#tile.mma<warpgroup, warps = [12, 1]>
// EXAMPLE: --tile-infer-layouts
func.func @three_warpgroups_and_eighty_columns(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 384 {
    %a = tile.alloc "a" : memref<192x64xf16, #tile.shared>
    %b = tile.alloc "b" : memref<64x80xf16, #tile.shared>
    %c = tile.alloc "c" : !tile.fragment<192x80xf32>
    tile.gemm %a, %b, %c : memref<192x64xf16, #tile.shared>, memref<64x80xf16, #tile.shared>,
        !tile.fragment<192x80xf32>
  }
  return
}

// CHECK-LABEL: @half_a_warpgroup_uses_the_warp_instruction(
// CHECK: tile.gemm {{.*}}#tile.mma<warp,
func.func @half_a_warpgroup_uses_the_warp_instruction(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 64 {
    %s = tile.alloc "s" : !shared
    %c = tile.alloc "c" : !acc
    // expected-remark @+1 {{not_wgmma=the threads are not whole groups}}
    tile.gemm %s, %s, %c : !shared, !shared, !acc
  }
  return
}

// CHECK-LABEL: @full_precision_uses_no_matrix_instruction(
// CHECK-NOT: tile.gemm
// CHECK: math.fma
func.func @full_precision_uses_no_matrix_instruction(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : memref<64x64xf32, #tile.shared>
    %c = tile.alloc "c" : !acc
    // expected-remark @+1 {{[scalar-gemm reason=full float32}}
    tile.gemm %s, %s, %c {precision = #tile.precision<ieee>}
        : memref<64x64xf32, #tile.shared>, memref<64x64xf32, #tile.shared>, !acc
  }
  return
}

// CHECK-LABEL: @a_free_fragment_takes_whole_vectors_and_rows_need_no_swizzle(
// CHECK: tile.alloc "f" : !tile.fragment<64x64xf32, #tile.layout<registers = [d1(4, 1),
// CHECK: tile.alloc "s" : memref<64x64xf32, #tile.shared>
func.func @a_free_fragment_takes_whole_vectors_and_rows_need_no_swizzle(
    %A: !tensor {tile.aligned}, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %f = tile.alloc "f" : !acc
    %s = tile.alloc "s" : memref<64x64xf32, #tile.shared>
    tile.copy %A to %f : !tensor to !acc
    tile.copy %f to %s : !acc to memref<64x64xf32, #tile.shared>
  }
  return
}

// CHECK-LABEL: @what_every_thread_uses_is_replicated(
// CHECK: tile.alloc "f" : !tile.fragment<2xf32, #tile.layout<registers = [d0(2, 1)], threads = [copies(128)]>>
func.func @what_every_thread_uses_is_replicated(%v: f32, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %f = tile.alloc "f" : !tile.fragment<2xf32>
    tile.store %v, %f[%x] : !tile.fragment<2xf32>
  }
  return
}

}

// -----

!shared = memref<64x64xf16, #tile.shared>
!acc = !tile.fragment<64x64xf32>

module attributes {tile.target = "sm_80", tile.options = {explain}} {

// CHECK-LABEL: @the_policy_splits_the_tile_among_warps(
// CHECK: tile.gemm {{.*}}#tile.mma<warp, warps = [2, 2]>
// CHECK: tile.gemm {{.*}}#tile.mma<warp, warps = [4, 1]>
// CHECK: tile.gemm {{.*}}#tile.mma<warp, warps = [1, 4]>
func.func @the_policy_splits_the_tile_among_warps(%n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : !shared
    %square = tile.alloc "square" : !acc
    %rows = tile.alloc "rows" : !acc
    %columns = tile.alloc "columns" : !acc
    // expected-remark @+1 {{instruction=mma.sync groups_m=2 groups_n=2 groups=warps not_wgmma=sm_80}}
    tile.gemm %s, %s, %square : !shared, !shared, !acc
    tile.gemm %s, %s, %rows {policy = #tile.policy<full_row>} : !shared, !shared, !acc
    tile.gemm %s, %s, %columns {policy = #tile.policy<full_col>} : !shared, !shared, !acc
  }
  return
}

}

// -----

module attributes {tile.target = "sm_90a"} {

func.func @a_fragment_too_big_to_spill(%v: f32, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    // expected-error-re @+1 {{fragment 'f' gives each thread 4096 elements{{.*}}loop over smaller tiles}}
    %f = tile.alloc "f" : !tile.fragment<512x1024xf32>
    tile.fill %f, %v : !tile.fragment<512x1024xf32>
  }
  return
}

}
