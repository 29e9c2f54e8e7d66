// RUN: tile-opt %s --split-input-file --verify-diagnostics

!f = !tile.fragment<8x8xf32>
func.func @gemm_of_a_vector(%v: !tile.fragment<8xf32>, %f: !f) {
  // expected-error @+1 {{needs matrices of static shape}}
  tile.gemm %v, %f, %f : !tile.fragment<8xf32>, !f, !f
  return
}

// -----

!f = !tile.fragment<8x8xf32>
func.func @gemm_of_unequal_depths(%a: !tile.fragment<8x4xf32>, %f: !f) {
  // expected-error @+1 {{cannot multiply}}
  tile.gemm %a, %f, %f : !tile.fragment<8x4xf32>, !f, !f
  return
}

// -----

!f = !tile.fragment<8x8xf32>
func.func @gemm_on_no_warps(%f: !f) {
  // expected-error @+1 {{needs at least one warp}}
  tile.gemm %f, %f, %f {mma = #tile.mma<warp, warps = [0, 1]>} : !f, !f, !f
  return
}

// -----

!f = !tile.fragment<8x8xf32>
func.func @async_warp_gemm(%f: !f) {
  // expected-error @+1 {{cannot be async with the warp instruction}}
  tile.gemm async %f, %f, %f {mma = #tile.mma<warp, warps = [1, 1]>} : !f, !f, !f
  return
}

// -----

!f = !tile.fragment<8x8xf32>
func.func @reduction_along_no_dimension(%f: !f) {
  // expected-error @+1 {{one of their dimensions}}
  tile.reduce <add> %f into %f dim 2 : !f, !f
  return
}

// -----

func.func @scan_along_no_dimension(%f: !tile.fragment<8xf32>) {
  // expected-error @+1 {{one of its fragment's dimensions}}
  tile.scan <add> %f dim 1 : !tile.fragment<8xf32>
  return
}

// -----

!f = !tile.fragment<8x8xf32>
func.func @reduction_along_the_other_dimension(%f: !f, %row: !tile.fragment<1x8xf32>) {
  // expected-error @+1 {{cannot reduce}}
  tile.reduce <add> %f into %row dim 1 : !f, !tile.fragment<1x8xf32>
  return
}
