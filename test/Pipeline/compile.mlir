// The plain program, with no barrier, layout or role in it, through the whole pipeline.

// RUN: tile-opt %s --tile-compile --mlir-print-ir-after=tile-insert-barriers 2>&1 \
// RUN:   | FileCheck %s --check-prefix=AMPERE
// RUN: tile-opt %s --tile-compile="target=sm_90a" --mlir-print-ir-after=tile-insert-barriers 2>&1 \
// RUN:   | FileCheck %s --check-prefix=HOPPER
// RUN: tile-opt %s --tile-compile="target=cpu" | FileCheck %s --check-prefix=CPU
// RUN: not tile-opt %s --tile-compile="target=sm_70" 2>&1 | FileCheck %s --check-prefix=UNKNOWN
// RUN: echo "module {}" | not tile-opt --tile-compile 2>&1 | FileCheck %s --check-prefix=MISSING

// One barrier in each iteration both publishes a tile and frees the one before it.
// AMPERE: tile.target = "sm_80"
// AMPERE: tile.channel <cp_async> depth 3
// AMPERE-NOT: {{tile.channel|tile.roles|tile.barrier}}
// AMPERE: tile.wait %{{.*}} ahead 1
// AMPERE-NOT: tile.gemm
// AMPERE: tile.barrier
// AMPERE-NOT: tile.barrier
// AMPERE: tile.gemm {{.*}}#tile.mma<warp,
// AMPERE-NOT: tile.barrier
// AMPERE: {tile.num_stages
// AMPERE: llvm.func @tegula_gemm

// HOPPER: tile.target = "sm_90a"
// So few blocks leave shared memory for a fourth stage.
// HOPPER: tile.channel <tma> depth 4
// HOPPER-NOT: tile.channel
// HOPPER: tile.roles
// HOPPER-COUNT-2: tile.tma_load
// HOPPER: } threads [0, 128)
// HOPPER-NOT: {{tile.barrier|tile.fence}}
// HOPPER: tile.gemm async
// HOPPER-NEXT: tile.gemm_wait 1
// HOPPER-NOT: {{tile.barrier|tile.fence}}
// HOPPER: tile.gemm_wait 0
// HOPPER: tile.tma_store
// HOPPER: llvm.func @tegula_gemm

// CPU: tile.target = "cpu"
// CPU: llvm.func @tegula_gemm
// CPU: llvm.intr.fmuladd

// UNKNOWN: cannot compile for "sm_70"; the targets are cpu, sm_75, sm_80
// MISSING: the module has no 'tile.target' attribute

!tensor = memref<?x512xf16>
!region = !tile.region<64x64xf16>
!shared = memref<64x64xf16, #tile.shared>
!acc = !tile.fragment<64x64xf32>

module attributes {tile.target = "sm_80"} {

// EXAMPLE: --tile-compile
func.func @gemm(%A: !tensor {tile.aligned, tile.name = "A"}, %B: !tensor {tile.aligned, tile.name = "B"},
                %C: !tensor {tile.aligned, tile.name = "C"}) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c8 = arith.constant 8 : i32
  %c64 = arith.constant 64 : i32
  %zero = arith.constant 0.0 : f32
  tile.kernel "gemm" (%x, %y, %z) in (%c8, %c8, %c1) threads 128 {
    %a = tile.alloc "a" : !shared
    %b = tile.alloc "b" : !shared
    %c = tile.alloc "c" : !acc
    %row = arith.muli %y, %c64 : i32
    %column = arith.muli %x, %c64 : i32
    tile.fill %c, %zero : !acc
    scf.for %k = %c0 to %c8 step %c1 : i32 {
      %depth = arith.muli %k, %c64 : i32
      %lhs = tile.slice %A[%row, %depth] dims [0, 1] : !tensor -> !region
      %rhs = tile.slice %B[%depth, %column] dims [0, 1] : !tensor -> !region
      tile.copy %lhs to %a : !region to !shared
      tile.copy %rhs to %b : !region to !shared
      tile.gemm %a, %b, %c : !shared, !shared, !acc
    } {tile.num_stages = 3}
    %result = tile.slice %C[%row, %column] dims [0, 1] : !tensor -> !region
    tile.copy %c to %result : !acc to !region
  }
  return
}

}
