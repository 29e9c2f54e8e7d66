// RUN: tile-opt %s --tile-async-copy | FileCheck %s

!tensor = memref<64x64xf16>
!tile = memref<64x64xf16, #tile.shared>

// A load is waited for before the first statement that may depend on it.
module attributes {tile.target = "sm_90a"} {

func.func private @unknown()

// CHECK-LABEL: @arguments_are_distinct(
// CHECK: tile.fill
// CHECK-NEXT: tile.wait
func.func @arguments_are_distinct(%A: !tensor {tile.aligned, tile.aliased}, %B: !tensor, %v: f16,
                                  %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : !tile
    tile.copy %A to %s : !tensor to !tile
    tile.fill %B, %v : !tensor
  }
  return
}

// CHECK-LABEL: @unless_both_are_aliased(
// CHECK: tile.wait
// CHECK-NEXT: tile.fill
func.func @unless_both_are_aliased(%A: !tensor {tile.aligned, tile.aliased},
                                   %B: !tensor {tile.aliased}, %v: f16, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : !tile
    tile.copy %A to %s : !tensor to !tile
    tile.fill %B, %v : !tensor
  }
  return
}

// CHECK-LABEL: @an_address_may_point_anywhere(
// CHECK: tile.wait
// CHECK-NEXT: tile.fill
func.func @an_address_may_point_anywhere(%A: !tensor {tile.aligned}, %address: i64, %v: f16,
                                         %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %B = tile.from_address %address : !tensor
    %s = tile.alloc "s" : !tile
    tile.copy %A to %s : !tensor to !tile
    tile.fill %B, %v : !tensor
  }
  return
}

// CHECK-LABEL: @an_unknown_op_touches_everything(
// CHECK: tile.wait
// CHECK-NEXT: call @unknown
func.func @an_unknown_op_touches_everything(%A: !tensor {tile.aligned}, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %s = tile.alloc "s" : !tile
    tile.copy %A to %s : !tensor to !tile
    func.call @unknown() : () -> ()
  }
  return
}

}
