// RUN: tile-opt %s --tile-warp-specialize --split-input-file --verify-diagnostics \
// RUN:   | FileCheck %s --implicit-check-not=tile.roles

!tensor = memref<?xf32>
!region = !tile.region<64xf32>
!shared = memref<64xf32, #tile.shared>

module attributes {tile.target = "sm_90a", tile.options = {explain}} {

// CHECK-LABEL: @the_producer_takes_the_loads_and_what_they_need(
// CHECK: threads 160
// CHECK-NEXT: %[[LOADS:.*]] = tile.channel <tma> depth 2 from [128, 160) to [0, 128)
// CHECK-NEXT: tile.alloc "s" for %[[LOADS]]
// CHECK-NEXT: tile.roles threads [128, 160) {
// CHECK-NEXT:   scf.for
// CHECK-NEXT:     %[[ROW:.*]] = tile.load %arg1
// CHECK-NEXT:     tile.slice %arg0{{ ?}}[%[[ROW]]]
// CHECK-NEXT:     tile.produce %[[LOADS]]
// CHECK-NOT:  {{tile.(wait|copy|release|fill)}}
// CHECK:      } threads [0, 128) {
// CHECK:        tile.fill
// CHECK-NOT:    tile.produce
// CHECK:        tile.wait %[[LOADS]]
// CHECK-NEXT:   tile.slot_view %s
// CHECK-NEXT:   tile.copy
// CHECK-NEXT:   tile.release %[[LOADS]]
// EXAMPLE: --tile-warp-specialize
func.func @the_producer_takes_the_loads_and_what_they_need(
    %A: !tensor, %rows: memref<?xi32>, %v: f32, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  // expected-remark @+1 {{[warp-specialized producers=32 consumers=128]}}
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %loads = tile.channel <tma> depth 2 from [0, 128) to [0, 128)
    %s = tile.alloc "s" for %loads : !shared
    %f = tile.alloc "f" : !tile.fragment<64xf32>
    tile.fill %f, %v : !tile.fragment<64xf32>
    scf.for %k = %c0 to %n step %c1 : i32 {
      %row = tile.load %rows[%k] : memref<?xi32>
      %r = tile.slice %A[%row] dims [0] : !tensor -> !region
      tile.produce %loads into %free {
        %s_free = tile.slot_view %s[%free] : !shared
        tile.tma_load %r to %s_free : !region to !shared
      }
      %slot = tile.wait %loads
      %s_full = tile.slot_view %s[%slot] : !shared
      tile.copy %s_full to %f : !shared to !tile.fragment<64xf32>
      tile.release %loads[%slot]
    }
  }
  return
}

// CHECK-LABEL: @a_load_without_a_multi_buffer_needs_no_producer(
func.func @a_load_without_a_multi_buffer_needs_no_producer(%A: !tensor {tile.aligned, tile.name = "A"}, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %loads = tile.channel <tma> depth 2 from [0, 128) to [0, 128)
    %s = tile.alloc "s" : !shared
    scf.for %k = %c0 to %n step %c1 : i32 {
      %r = tile.slice %A[%k] dims [0] : !tensor -> !region
      tile.produce %loads { tile.tma_load %r to %s : !region to !shared }
      %slot = tile.wait %loads
      tile.release %loads[%slot]
    }
  }
  return
}

// CHECK-LABEL: @half_a_warpgroup(
func.func @half_a_warpgroup(%A: !tensor {tile.aligned, tile.name = "A"}, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  // expected-remark @+1 {{[not-warp-specialized cause=thread-count}}
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 64 {
    %loads = tile.channel <tma> depth 2 from [0, 64) to [0, 64)
    %s = tile.alloc "s" for %loads : !shared
    scf.for %k = %c0 to %n step %c1 : i32 {
      %r = tile.slice %A[%k] dims [0] : !tensor -> !region
      tile.produce %loads into %free {
        %s_free = tile.slot_view %s[%free] : !shared
        tile.tma_load %r to %s_free : !region to !shared
      }
      %slot = tile.wait %loads
      tile.release %loads[%slot]
    }
  }
  return
}

// CHECK-LABEL: @a_full_block(
func.func @a_full_block(%A: !tensor {tile.aligned, tile.name = "A"}, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  // expected-remark @+1 {{[not-warp-specialized cause=thread-count}}
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 1024 {
    %loads = tile.channel <tma> depth 2 from [0, 1024) to [0, 1024)
    %s = tile.alloc "s" for %loads : !shared
    scf.for %k = %c0 to %n step %c1 : i32 {
      %r = tile.slice %A[%k] dims [0] : !tensor -> !region
      tile.produce %loads into %free {
        %s_free = tile.slot_view %s[%free] : !shared
        tile.tma_load %r to %s_free : !region to !shared
      }
      %slot = tile.wait %loads
      tile.release %loads[%slot]
    }
  }
  return
}

// CHECK-LABEL: @a_source_that_the_kernel_writes(
func.func @a_source_that_the_kernel_writes(%A: !tensor {tile.aligned, tile.name = "A"}, %v: f32, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  // expected-remark @+1 {{cause=dependence reason=its loads depend on 'A'}}
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %loads = tile.channel <tma> depth 2 from [0, 128) to [0, 128)
    %s = tile.alloc "s" for %loads : !shared
    tile.store %v, %A[%x] : !tensor
    scf.for %k = %c0 to %n step %c1 : i32 {
      %r = tile.slice %A[%k] dims [0] : !tensor -> !region
      tile.produce %loads into %free {
        %s_free = tile.slot_view %s[%free] : !shared
        tile.tma_load %r to %s_free : !region to !shared
      }
      %slot = tile.wait %loads
      tile.release %loads[%slot]
    }
  }
  return
}

// CHECK-LABEL: @a_bound_from_shared_memory(
func.func @a_bound_from_shared_memory(%A: !tensor {tile.aligned, tile.name = "A"}, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  // expected-remark @+1 {{cause=dependence reason=its loads depend on 'count'}}
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %loads = tile.channel <tma> depth 2 from [0, 128) to [0, 128)
    %s = tile.alloc "s" for %loads : !shared
    %count = tile.alloc "count" : memref<i32, #tile.shared>
    tile.store %n, %count[] : memref<i32, #tile.shared>
    %end = tile.load %count[] : memref<i32, #tile.shared>
    scf.for %k = %c0 to %end step %c1 : i32 {
      %r = tile.slice %A[%k] dims [0] : !tensor -> !region
      tile.produce %loads into %free {
        %s_free = tile.slot_view %s[%free] : !shared
        tile.tma_load %r to %s_free : !region to !shared
      }
      %slot = tile.wait %loads
      tile.release %loads[%slot]
    }
  }
  return
}

// CHECK-LABEL: @plain_loads_and_no_gemm(
func.func @plain_loads_and_no_gemm(%A: !tensor {tile.aligned, tile.name = "A"}, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  // expected-remark @+1 {{[not-warp-specialized cause=no-gain}}
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %loads = tile.channel <threads> depth 2 from [0, 128) to [0, 128)
    %s = tile.alloc "s" for %loads : !shared
    scf.for %k = %c0 to %n step %c1 : i32 {
      %r = tile.slice %A[%k] dims [0] : !tensor -> !region
      tile.produce %loads into %free {
        %s_free = tile.slot_view %s[%free] : !shared
        tile.copy %r to %s_free : !region to !shared
      }
      %slot = tile.wait %loads
      tile.release %loads[%slot]
    }
  }
  return
}

}

// -----

!tensor = memref<?xf32>
!region = !tile.region<64xf32>
!shared = memref<64xf32, #tile.shared>
!acc = !tile.fragment<128x256xf32, #tile.layout<registers = [d0(128, 1)], threads = [d1(256, 1)]>>

module attributes {tile.target = "sm_90a", tile.options = {explain}} {

// CHECK-LABEL: @a_large_accumulator_takes_the_registers_of_a_producer_warpgroup(
// CHECK: threads 384
// CHECK: tile.roles threads [256, 384) registers {{[234][0-9]}} {
// CHECK-NEXT: tile.roles threads [256, 288) {
// CHECK: } threads [0, 256) registers {{2[0-9][0-9]}} {
func.func @a_large_accumulator_takes_the_registers_of_a_producer_warpgroup(%A: !tensor {tile.aligned, tile.name = "A"}, %v: f32, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  // expected-remark @+1 {{[warp-specialized producers=128 consumers=256 producer_registers=}}
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 256 {
    %loads = tile.channel <tma> depth 2 from [0, 256) to [0, 256)
    %s = tile.alloc "s" for %loads : !shared
    %c = tile.alloc "c" : !acc
    tile.fill %c, %v : !acc
    scf.for %k = %c0 to %n step %c1 : i32 {
      %r = tile.slice %A[%k] dims [0] : !tensor -> !region
      tile.produce %loads into %free {
        %s_free = tile.slot_view %s[%free] : !shared
        tile.tma_load %r to %s_free : !region to !shared
      }
      %slot = tile.wait %loads
      tile.release %loads[%slot]
    }
  }
  return
}

}

// -----

!tensor = memref<?xf32>
!region = !tile.region<64xf32>
!shared = memref<64xf32, #tile.shared>
!acc = !tile.fragment<224x256xf32, #tile.layout<registers = [d0(224, 1)], threads = [d1(256, 1)]>>

module attributes {tile.target = "sm_90a", tile.options = {explain}} {

// CHECK-LABEL: @an_accumulator_that_leaves_none_to_spare(
func.func @an_accumulator_that_leaves_none_to_spare(%A: !tensor {tile.aligned, tile.name = "A"}, %v: f32, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  // expected-remark @+1 {{[not-warp-specialized cause=registers}}
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 256 {
    %loads = tile.channel <tma> depth 2 from [0, 256) to [0, 256)
    %s = tile.alloc "s" for %loads : !shared
    %c = tile.alloc "c" : !acc
    tile.fill %c, %v : !acc
    scf.for %k = %c0 to %n step %c1 : i32 {
      %r = tile.slice %A[%k] dims [0] : !tensor -> !region
      tile.produce %loads into %free {
        %s_free = tile.slot_view %s[%free] : !shared
        tile.tma_load %r to %s_free : !region to !shared
      }
      %slot = tile.wait %loads
      tile.release %loads[%slot]
    }
  }
  return
}

}

// -----

!tensor = memref<?xf32>
!region = !tile.region<64xf32>
!shared = memref<64xf32, #tile.shared>

module attributes {tile.target = "sm_90a", tile.options = {disable_warp_specialization, explain}} {

// CHECK-LABEL: @switched_off(
func.func @switched_off(%A: !tensor {tile.aligned, tile.name = "A"}, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  // expected-remark @+1 {{[not-warp-specialized cause=disabled}}
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %loads = tile.channel <tma> depth 2 from [0, 128) to [0, 128)
    %s = tile.alloc "s" for %loads : !shared
    scf.for %k = %c0 to %n step %c1 : i32 {
      %r = tile.slice %A[%k] dims [0] : !tensor -> !region
      tile.produce %loads into %free {
        %s_free = tile.slot_view %s[%free] : !shared
        tile.tma_load %r to %s_free : !region to !shared
      }
      %slot = tile.wait %loads
      tile.release %loads[%slot]
    }
  }
  return
}

}

// -----

!tensor = memref<?xf32>
!region = !tile.region<64xf32>
!shared = memref<64xf32, #tile.shared>

module attributes {tile.target = "sm_80", tile.options = {explain}} {

// CHECK-LABEL: @ampere_prefetches_instead(
func.func @ampere_prefetches_instead(%A: !tensor {tile.aligned, tile.name = "A"}, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %loads = tile.channel <threads> depth 2 from [0, 128) to [0, 128)
    %s = tile.alloc "s" for %loads : !shared
    scf.for %k = %c0 to %n step %c1 : i32 {
      %r = tile.slice %A[%k] dims [0] : !tensor -> !region
      tile.produce %loads into %free {
        %s_free = tile.slot_view %s[%free] : !shared
        tile.copy %r to %s_free : !region to !shared
      }
      %slot = tile.wait %loads
      tile.release %loads[%slot]
    }
  }
  return
}

}
