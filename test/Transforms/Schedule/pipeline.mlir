// RUN: tile-opt %s --tile-pipeline --verify-diagnostics \
// RUN:   | FileCheck %s --implicit-check-not='" for %' --implicit-check-not=tile.release

!tensor = memref<?xf32>
!region = !tile.region<64xf32>
!shared = memref<64xf32, #tile.shared>
!sum = !tile.fragment<64xf32>

module attributes {tile.target = "sm_90a", tile.options = {explain}} {

// CHECK-LABEL: @a_slot_is_released_after_its_last_use(
// CHECK: %[[LOADS:.*]] = tile.channel <tma> depth 3
// CHECK-NEXT: %s = tile.alloc "s" for %[[LOADS]]
// CHECK-NOT: tile.alloc
// CHECK: tile.produce %[[LOADS]] into %[[FREE:.*]] {
// CHECK-NEXT: %[[TO:.*]] = tile.slot_view %s[%[[FREE]]]
// CHECK-NEXT: tile.tma_load %{{.*}} to %[[TO]]
// CHECK: %[[SLOT:.*]] = tile.wait %[[LOADS]]
// CHECK-NEXT: %[[FROM:.*]] = tile.slot_view %s[%[[SLOT]]]
// CHECK-NEXT: tile.copy %[[FROM]]
// CHECK-NEXT: tile.release %[[LOADS]][%[[SLOT]]]
// CHECK-NEXT: tile.copy %arg1
// EXAMPLE: --tile-pipeline
func.func @a_slot_is_released_after_its_last_use(%A: !tensor, %f: !sum, %g: !sum, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %loads = tile.channel <tma> depth 1 from [0, 128) to [0, 128)
    %s = tile.alloc "s" : !shared
    scf.for %k = %c0 to %n step %c1 : i32 {
      %r = tile.slice %A[%k] dims [0] : !tensor -> !region
      tile.produce %loads { tile.tma_load %r to %s : !region to !shared }
      tile.wait %loads
      tile.copy %s to %f : !shared to !sum
      tile.copy %f to %g : !sum to !sum
    } {tile.num_stages = 3}
  }
  return
}

// CHECK-LABEL: @loads_needed_together_share_a_channel(
// CHECK: %[[LOADS:.*]] = tile.channel <tma> depth 2
// CHECK-COUNT-2: tile.alloc "{{a|b}}" for %[[LOADS]]
// CHECK-NOT: tile.channel
// CHECK: tile.produce %[[LOADS]]
// CHECK-NOT: tile.produce
// CHECK: tile.tma_load
// CHECK-NOT: tile.produce
// CHECK: tile.tma_load
// CHECK: tile.wait
// CHECK-NEXT: tile.slot_view
// CHECK-NEXT: tile.slot_view
// CHECK-NEXT: tile.parallel
// CHECK: tile.release %[[LOADS]]
func.func @loads_needed_together_share_a_channel(%r: !region, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %first = tile.channel <tma> depth 1 from [0, 128) to [0, 128)
    %second = tile.channel <tma> depth 1 from [0, 128) to [0, 128)
    %a = tile.alloc "a" : !shared
    %b = tile.alloc "b" : !shared
    scf.for %k = %c0 to %n step %c1 : i32 {
      tile.produce %first { tile.tma_load %r to %a : !region to !shared }
      tile.produce %second { tile.tma_load %r to %b : !region to !shared }
      tile.wait %first
      tile.wait %second
      tile.parallel (%i) in (64) {
        %u = tile.load %a[%i] : !shared
        %v = tile.load %b[%i] : !shared
      }
    } {tile.num_stages = 2}
  }
  return
}

// CHECK-LABEL: @loads_needed_in_turn_do_not(
// CHECK: tile.alloc "a" for %[[FIRST:[0-9]+]]
// CHECK: tile.alloc "b" for %[[SECOND:[0-9]+]]
// CHECK: tile.release %[[FIRST]]
// CHECK-NEXT: tile.wait %[[SECOND]]
// CHECK: tile.release %[[SECOND]]
func.func @loads_needed_in_turn_do_not(%r: !region, %f: !sum, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %first = tile.channel <tma> depth 1 from [0, 128) to [0, 128)
    %second = tile.channel <tma> depth 1 from [0, 128) to [0, 128)
    %a = tile.alloc "a" : !shared
    %b = tile.alloc "b" : !shared
    scf.for %k = %c0 to %n step %c1 : i32 {
      tile.produce %first { tile.tma_load %r to %a : !region to !shared }
      tile.produce %second { tile.tma_load %r to %b : !region to !shared }
      tile.wait %first
      tile.copy %a to %f : !shared to !sum
      tile.wait %second
      tile.copy %b to %f : !shared to !sum
    } {tile.num_stages = 2}
  }
  return
}

// CHECK-LABEL: @a_view_from_before_the_loop_is_made_for_each_slot(
// CHECK: tile.alloc "s" for %
// CHECK-NEXT: scf.for
// CHECK: %[[SLOT:.*]] = tile.wait
// CHECK-NEXT: %[[COPY:.*]] = tile.slot_view %s[%[[SLOT]]]
// CHECK-NEXT: %[[ALL:.*]] = tile.slice %[[COPY]]
// CHECK-NEXT: tile.copy %[[ALL]]
// CHECK-NEXT: tile.release
func.func @a_view_from_before_the_loop_is_made_for_each_slot(%r: !region, %f: !sum, %n: i32) {
  %c0 = arith.constant 0 : i32
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %loads = tile.channel <tma> depth 1 from [0, 128) to [0, 128)
    %s = tile.alloc "s" : !shared
    %all = tile.slice %s[%c0] dims [0] : !shared -> !region
    scf.for %k = %c0 to %n step %n : i32 {
      tile.produce %loads { tile.tma_load %r to %s : !region to !shared }
      tile.wait %loads
      tile.copy %all to %f : !region to !sum
    } {tile.num_stages = 2}
  }
  return
}

// CHECK-LABEL: @a_short_loop_gets_a_short_multi_buffer(
// CHECK: tile.channel <tma> depth 2
// CHECK: tile.alloc "s" for %
// CHECK: tile.release
func.func @a_short_loop_gets_a_short_multi_buffer(%r: !region, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c2 = arith.constant 2 : i32
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %loads = tile.channel <tma> depth 1 from [0, 128) to [0, 128)
    %s = tile.alloc "s" : !shared
    // expected-remark @+1 {{[stages-limited-by-iterations]}}
    scf.for %k = %c0 to %c2 step %c1 : i32 {
      tile.produce %loads { tile.tma_load %r to %s : !region to !shared }
      tile.wait %loads
    } {tile.num_stages = 4}
  }
  return
}

// CHECK-LABEL: @a_serial_loop_gets_none(
// CHECK: tile.channel <tma> depth 1
func.func @a_serial_loop_gets_none(%r: !region, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %loads = tile.channel <tma> depth 1 from [0, 128) to [0, 128)
    %s = tile.alloc "s" : !shared
    scf.for %k = %c0 to %n step %c1 : i32 {
      tile.produce %loads { tile.tma_load %r to %s : !region to !shared }
      tile.wait %loads
    }
  }
  return
}

// In the cases below a multi-buffer would change the result.

// CHECK-LABEL: @a_partial_load(
func.func @a_partial_load(%r: !region, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %loads = tile.channel <tma> depth 1 from [0, 128) to [0, 128)
    %s = tile.alloc "s" : memref<128xf32, #tile.shared>
    %half = tile.slice %s[%c0] dims [0] : memref<128xf32, #tile.shared> -> !region
    // expected-remark @+1 {{[not-pipelined]}}
    scf.for %k = %c0 to %n step %c1 : i32 {
      // expected-remark @+1 {{[load-not-pipelined buffer=s cause=partial-write}}
      tile.produce %loads { tile.tma_load %r to %half : !region to !region }
      tile.wait %loads
    } {tile.num_stages = 2}
  }
  return
}

// CHECK-LABEL: @a_load_that_some_iterations_skip(
func.func @a_load_that_some_iterations_skip(%r: !region, %f: !sum, %p: i1, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %loads = tile.channel <tma> depth 1 from [0, 128) to [0, 128)
    %s = tile.alloc "s" : !shared
    // expected-remark @+1 {{[not-pipelined]}}
    scf.for %k = %c0 to %n step %c1 : i32 {
      scf.if %p {
        // expected-remark @+1 {{cause=carried-buffer}}
        tile.produce %loads { tile.tma_load %r to %s : !region to !shared }
        tile.wait %loads
      }
      tile.copy %s to %f : !shared to !sum
    } {tile.num_stages = 2}
  }
  return
}

// CHECK-LABEL: @a_read_after_the_loop(
func.func @a_read_after_the_loop(%r: !region, %f: !sum, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %loads = tile.channel <tma> depth 1 from [0, 128) to [0, 128)
    %s = tile.alloc "s" : !shared
    // expected-remark @+1 {{[not-pipelined]}}
    scf.for %k = %c0 to %n step %c1 : i32 {
      // expected-remark @+1 {{cause=read-outside}}
      tile.produce %loads { tile.tma_load %r to %s : !region to !shared }
      tile.wait %loads
    } {tile.num_stages = 2}
    tile.copy %s to %f : !shared to !sum
  }
  return
}

// CHECK-LABEL: @a_source_that_the_loop_writes(
func.func @a_source_that_the_loop_writes(%A: !tensor {tile.aligned, tile.name = "A"}, %v: f32, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %loads = tile.channel <tma> depth 1 from [0, 128) to [0, 128)
    %s = tile.alloc "s" : !shared
    // expected-remark @+1 {{[not-pipelined]}}
    scf.for %k = %c0 to %n step %c1 : i32 {
      %r = tile.slice %A[%k] dims [0] : !tensor -> !region
      // expected-remark @+1 {{cause=dependence reason=it depends on 'A'}}
      tile.produce %loads { tile.tma_load %r to %s : !region to !shared }
      tile.wait %loads
      tile.store %v, %A[%k] : !tensor
    } {tile.num_stages = 2}
  }
  return
}

// CHECK-LABEL: @an_address_that_the_loop_carries(
func.func @an_address_that_the_loop_carries(%A: !tensor, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %loads = tile.channel <tma> depth 1 from [0, 128) to [0, 128)
    %s = tile.alloc "s" : !shared
    // expected-remark @+1 {{[not-pipelined]}}
    scf.for %k = %c0 to %n step %c1 iter_args(%at = %c0) -> i32 : i32 {
      %r = tile.slice %A[%at] dims [0] : !tensor -> !region
      // expected-remark @+1 {{cause=dependence reason=it depends on a value}}
      tile.produce %loads { tile.tma_load %r to %s : !region to !shared }
      tile.wait %loads
      %link = tile.load %s[%c0] : !shared
      %next = arith.fptosi %link : f32 to i32
      scf.yield %next : i32
    } {tile.num_stages = 2}
  }
  return
}

}
