// RUN: tile-opt %s --tile-print-integers --verify-diagnostics -o /dev/null

!tensor = memref<1024xf32>

// EXAMPLE: --tile-print-integers
func.func @a_condition_narrows_a_range_only_where_it_holds(%A: !tensor, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 128 {
    %c4 = arith.constant 4 : i32
    %c10 = arith.constant 10 : i32
    tile.parallel (%i) in (64) {
      %start = arith.muli %i, %c4 : i32
      // expected-remark @+1 {{[0, 252], here [0, 252], a multiple of 4}}
      %first = tile.load %A[%start] : !tensor
      %early = arith.cmpi slt, %i, %c10 : i32
      scf.if %early {
        // expected-remark @+1 {{[0, 63], here [0, 9], a multiple of 1}}
        %second = tile.load %A[%i] : !tensor
      }
    }
  }
  return
}
