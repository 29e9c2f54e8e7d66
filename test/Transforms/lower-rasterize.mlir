// RUN: tile-opt %s --tile-lower-rasterize --canonicalize | FileCheck %s --implicit-check-not=tile.rasterize

// With 5 rows, 3 columns and groups of 2, tile 9 is in the second group and 13 in the short one.
// CHECK-LABEL: @known_numbers(
// CHECK: return %c3_i32, %c1_i32, %c4_i32, %c1_i32
func.func @known_numbers() -> (i32, i32, i32, i32) {
  %c2 = arith.constant 2 : i32
  %c3 = arith.constant 3 : i32
  %c5 = arith.constant 5 : i32
  %c9 = arith.constant 9 : i32
  %c13 = arith.constant 13 : i32
  %r, %c = tile.rasterize %c9 in (%c5, %c3) group %c2 : i32
  %s, %d = tile.rasterize %c13 in (%c5, %c3) group %c2 : i32
  return %r, %c, %s, %d : i32, i32, i32, i32
}

// CHECK-LABEL: @a_number_past_the_last_gives_a_row_past_the_last(
// CHECK: return %c5_i32
func.func @a_number_past_the_last_gives_a_row_past_the_last() -> i32 {
  %c2 = arith.constant 2 : i32
  %c3 = arith.constant 3 : i32
  %c5 = arith.constant 5 : i32
  %c15 = arith.constant 15 : i32
  %r, %c = tile.rasterize %c15 in (%c5, %c3) group %c2 : i32
  return %r : i32
}

// CHECK-LABEL: @groups_of_one_are_row_major(
// CHECK: %[[ROW:.*]] = arith.divui %arg0, %c3_i64
// CHECK-NEXT: %[[COLUMN:.*]] = arith.remui %arg0, %c3_i64
// CHECK-NEXT: return %[[ROW]], %[[COLUMN]]
func.func @groups_of_one_are_row_major(%n: i64, %rows: i64) -> (i64, i64) {
  %c1 = arith.constant 1 : i64
  %c3 = arith.constant 3 : i64
  %r, %c = tile.rasterize %n in (%rows, %c3) group %c1 : i64
  return %r, %c : i64, i64
}

// Whole groups need no test for a short one, and the promise becomes a clamp for the analyses.
// CHECK-LABEL: @whole_groups_in_bounds(
// CHECK-NOT: arith.minsi
// CHECK: %[[ROW:.*]] = arith.minui %{{.*}}, %c31_i32
// CHECK-NEXT: %[[COLUMN:.*]] = arith.minui %{{.*}}, %c2_i32
// CHECK-NEXT: return %[[ROW]], %[[COLUMN]]
// EXAMPLE: --tile-lower-rasterize --canonicalize
func.func @whole_groups_in_bounds(%n: i32) -> (i32, i32) {
  %c3 = arith.constant 3 : i32
  %c8 = arith.constant 8 : i32
  %c32 = arith.constant 32 : i32
  %r, %c = tile.rasterize %n in (%c32, %c3) group %c8 {in_bounds} : i32
  return %r, %c : i32, i32
}
