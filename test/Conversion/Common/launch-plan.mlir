// The printer writes a quote in a string as \22.

// RUN: tile-opt %s --tile-compile=target=sm_90a | sed -e "s/[\\]22/'/g" | FileCheck %s

// CHECK: tile.launch_plan = "[
// CHECK-SAME{LITERAL}: 'grid':[['ceildivsi',['size',0,0],64],['scalar',2],1]
// CHECK-SAME: 'name':'tegula_step'
// CHECK-SAME{LITERAL}: {'type':'tensor_map','value':{'address':['address',0],'box':[64,64],'element_bytes':2,'sizes':[['size',0,0],64],'strides':[['stride',0,0],1],'swizzle':0}}
// CHECK-SAME: 'threads':128
// CHECK-SAME: 'name':'tegula_step_1'
// CHECK-SAME{LITERAL}: 'value':['scalar',1]
// CHECK-SAME: 'shared_bytes':0,'threads':32

!tensor = memref<?x64xf16, strided<[?, 1]>>

func.func @two_kernels(%A: !tensor {tile.aligned}, %v: f16, %n: i32) {
  %zero = arith.constant 0 : index
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  %size = memref.dim %A, %zero : !tensor
  %rows = arith.index_cast %size : index to i32
  %blocks = arith.ceildivsi %rows, %c64 : i32
  tile.kernel "step" (%x, %y, %z) in (%blocks, %n, %c1) threads 128 {
    %s = tile.alloc "s" : memref<64x64xf16, #tile.shared>
    %r = tile.slice %A[%x, %c0] dims [0, 1] : !tensor -> !tile.region<64x64xf16>
    tile.copy %r to %s : !tile.region<64x64xf16> to memref<64x64xf16, #tile.shared>
  }
  tile.kernel "step" (%x, %y, %z) in (%c1, %c1, %c1) threads 32 {
    tile.store %v, %A[%c0, %c0] : !tensor
  }
  return
}
