// RUN: tile-opt %s --tile-print-transfers --split-input-file -o /dev/null 2>&1 \
// RUN:   | FileCheck %s --implicit-check-not=remark:

!tensor = memref<256x256xf16>
!region = !tile.region<64x64xf16>
!shared = memref<64x64xf16, #tile.shared>

module attributes {tile.target = "sm_90a"} {

func.func @rectangles(%A: !tensor {tile.aligned, tile.name = "A"}, %B: !tensor {tile.name = "B"}, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c2 = arith.constant 2 : i32
  %c64 = arith.constant 64 : i32
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : !shared
    // CHECK: remark: copy 'A' to 's': global to shared, 4096 elements in runs of 8; engines: tma cp_async threads
    %inside = tile.slice %A[%c64, %c0] dims [0, 1] : !tensor -> !region
    tile.copy %inside to %s : !region to !shared

    // CHECK: remark: copy 'A' to 's': {{.*}} runs of 8, masked; engines: tma cp_async threads
    %anywhere = tile.slice %A[%n, %c0] dims [0, 1] : !tensor -> !region
    tile.copy %anywhere to %s : !region to !shared

    // CHECK: remark: copy 'A' to 's': {{.*}} masked; engines: threads
    tile.copy %anywhere to %s {fill = 1.0 : f16} : !region to !shared

    // A fill that is never used rules nothing out.
    // CHECK: remark: copy 'A' to 's': {{.*}} runs of 8; engines: tma cp_async threads
    tile.copy %inside to %s {fill = 1.0 : f16} : !region to !shared

    // CHECK: remark: copy 'A' to 's': {{.*}} runs of 2; engines: cp_async threads
    %even = tile.slice %A[%c0, %c2] dims [0, 1] : !tensor -> !region
    tile.copy %even to %s : !region to !shared

    // CHECK: remark: copy 'A' to 's': {{.*}} runs of 1; engines: threads
    %odd = tile.slice %A[%c0, %c1] dims [0, 1] : !tensor -> !region
    tile.copy %odd to %s : !region to !shared

    // CHECK: remark: copy 'A' to 's': {{.*}} runs of 8; engines: cp_async threads
    %alternate = tile.slice %A[%c0, %c0] dims [0, 1] steps [2, 1] : !tensor -> !region
    tile.copy %alternate to %s : !region to !shared

    // CHECK: remark: copy 'B' to 's': {{.*}} runs of 1; engines: threads
    %unaligned = tile.slice %B[%c0, %c0] dims [0, 1] : !tensor -> !region
    tile.copy %unaligned to %s : !region to !shared

    // CHECK: remark: copy 'A' to 'wide': {{.*}} runs of 4, converts; engines: threads
    %wide = tile.alloc "wide" : memref<64x64xf32, #tile.shared>
    tile.copy %inside to %wide : !region to memref<64x64xf32, #tile.shared>

    // CHECK: remark: copy 's' to 'A': shared to global, {{.*}} guarded; engines: tma threads
    %past = tile.slice %A[%x, %c0] dims [0, 1] : !tensor -> !region
    tile.copy %s to %past : !shared to !region

    // A test at run time keeps negative coordinates from TMA.
    // CHECK: remark: copy 's' to 'A': shared to global, {{.*}} guarded; engines: tma threads
    tile.copy %s to %anywhere : !shared to !region
  }
  return
}

// EXAMPLE: --tile-print-transfers
func.func @upstream_copies(%A: memref<64x64xf16> {tile.aligned, tile.name = "A"}, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : !shared
    // CHECK-COUNT-2: remark: copy 'A' to 's': global to shared, 4096 elements in runs of 8; engines: tma cp_async threads
    linalg.copy ins(%A : memref<64x64xf16>) outs(%s : !shared)
    memref.copy %A, %s : memref<64x64xf16> to !shared
  }
  return
}

func.func @loops(%A: !tensor {tile.aligned, tile.name = "A"}, %rows: memref<64xi32>, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : !shared
    // CHECK: remark: copy 'A' to 's': {{.*}} runs of 8, masked; engines: cp_async threads
    tile.parallel (%i, %j) in (64, 64) {
      %row = tile.load %rows[%i] : memref<64xi32>
      %v = tile.load %A[%row, %j] : !tensor
      tile.store %v, %s[%i, %j] : !shared
    }
    // CHECK: remark: copy 'A' to 's': {{.*}} runs of 1; engines: threads
    tile.parallel (%i, %j) in (64, 64) {
      %v = tile.load %A[%j, %i] : !tensor
      tile.store %v, %s[%i, %j] : !shared
    }
    // A loop that computes is no transfer.
    tile.parallel (%i, %j) in (64, 64) {
      %v = tile.load %A[%i, %j] : !tensor
      %square = arith.mulf %v, %v : f16
      tile.store %square, %s[%i, %j] : !shared
    }
  }
  return
}

}

// -----

module attributes {tile.target = "sm_80"} {

func.func @no_tma_before_hopper(%A: memref<64xf32> {tile.aligned, tile.name = "A"}, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : memref<64xf32, #tile.shared>
    // CHECK: remark: copy 'A' to 's': {{.*}} runs of 4; engines: cp_async threads
    tile.copy %A to %s : memref<64xf32> to memref<64xf32, #tile.shared>
  }
  return
}

}
