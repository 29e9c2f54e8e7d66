// The softmax of each row, as four generics that become one kernel.
// `tile-run examples/softmax.mlir 4x8:random`

#all = affine_map<(i, j) -> (i, j)>
#row = affine_map<(i, j) -> (i)>
#reduce = {indexing_maps = [#all, #row], iterator_types = ["parallel", "reduction"]}
#spread = {indexing_maps = [#all, #row, #all], iterator_types = ["parallel", "parallel"]}

func.func @softmax(%x: tensor<?x?xbf16>) -> tensor<?x?xbf16> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %rows = tensor.dim %x, %c0 : tensor<?x?xbf16>
  %width = tensor.dim %x, %c1 : tensor<?x?xbf16>
  %line = tensor.empty(%rows) : tensor<?xf32>

  %lowest = arith.constant 0xFF800000 : f32
  %lowests = linalg.fill ins(%lowest : f32) outs(%line : tensor<?xf32>) -> tensor<?xf32>
  %peaks = linalg.generic #reduce ins(%x : tensor<?x?xbf16>) outs(%lowests : tensor<?xf32>) {
  ^bb0(%a: bf16, %peak: f32):
    %wide = arith.extf %a : bf16 to f32
    %larger = arith.maximumf %wide, %peak : f32
    linalg.yield %larger : f32
  } -> tensor<?xf32>

  %matrix = tensor.empty(%rows, %width) : tensor<?x?xf32>
  %powers = linalg.generic #spread
      ins(%x, %peaks : tensor<?x?xbf16>, tensor<?xf32>) outs(%matrix : tensor<?x?xf32>) {
  ^bb0(%a: bf16, %peak: f32, %old: f32):
    %wide = arith.extf %a : bf16 to f32
    %shifted = arith.subf %wide, %peak : f32
    %power = math.exp %shifted : f32
    linalg.yield %power : f32
  } -> tensor<?x?xf32>

  %zero = arith.constant 0.0 : f32
  %zeros = linalg.fill ins(%zero : f32) outs(%line : tensor<?xf32>) -> tensor<?xf32>
  %totals = linalg.generic #reduce ins(%powers : tensor<?x?xf32>) outs(%zeros : tensor<?xf32>) {
  ^bb0(%power: f32, %total: f32):
    %sum = arith.addf %power, %total : f32
    linalg.yield %sum : f32
  } -> tensor<?xf32>

  %narrow = tensor.empty(%rows, %width) : tensor<?x?xbf16>
  %y = linalg.generic #spread
      ins(%powers, %totals : tensor<?x?xf32>, tensor<?xf32>) outs(%narrow : tensor<?x?xbf16>) {
  ^bb0(%power: f32, %total: f32, %old: bf16):
    %share = arith.divf %power, %total : f32
    %rounded = arith.truncf %share : f32 to bf16
    linalg.yield %rounded : bf16
  } -> tensor<?x?xbf16>
  return %y : tensor<?x?xbf16>
}
