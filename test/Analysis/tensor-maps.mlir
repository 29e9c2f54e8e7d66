// RUN: tile-opt %s --split-input-file --tile-print-tensor-maps --verify-diagnostics -o /dev/null

!strided = memref<?x256xf16, strided<[?, 1]>>
!rows = !tile.region<64x128xf16>
!swizzled = memref<64x128xf16, #tile.shared<swizzle = 128>>
!plain = memref<64x128xf16, #tile.shared>

module attributes {tile.target = "sm_90a"} {
// EXAMPLE: --tile-print-tensor-maps
func.func @a_box_is_as_wide_as_the_swizzle(%A: !strided {tile.aligned}, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 32 {
    %swizzled = tile.alloc "swizzled" : !swizzled
    %plain = tile.alloc "plain" : !plain
    %rows = tile.slice %A[%x, %y] dims [0, 1] : !strided -> !rows
    // expected-remark @+1 {{"box":[64,64],"element_bytes":2,"sizes":[["size",0,0],256],"strides":[["stride",0,0],1],"swizzle":128}}
    tile.tma_store %swizzled to %rows : !swizzled to !rows
    // expected-remark-re @+1 {{"box":[64,128],{{.*}}"swizzle":0}}
    tile.tma_store %plain to %rows : !plain to !rows
  }
  return
}
}

// -----

!shared = memref<64x64xf16, #tile.shared>

module attributes {tile.target = "sm_80"} {
func.func @a_chip_without_tma(%A: memref<64x64xf16>, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 32 {
    %s = tile.alloc "s" : !shared
    // expected-error @+1 {{is not a copy that TMA can make on sm_80}}
    tile.tma_store %s to %A : !shared to memref<64x64xf16>
  }
  return
}
}
