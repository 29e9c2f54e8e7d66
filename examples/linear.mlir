// relu(x @ w + bias), with no tile op. `tile-run examples/linear.mlir 256x512:random 512x128:random`

#all = affine_map<(i, j) -> (i, j)>
#column = affine_map<(i, j) -> (j)>

func.func @linear(%x: tensor<?x?xbf16>, %w: tensor<?x?xbf16>, %bias: tensor<?xbf16>)
    -> tensor<?x?xbf16> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %m = tensor.dim %x, %c0 : tensor<?x?xbf16>
  %n = tensor.dim %w, %c1 : tensor<?x?xbf16>
  %zero = arith.constant 0.0 : f32
  %wide = tensor.empty(%m, %n) : tensor<?x?xf32>
  %zeros = linalg.fill ins(%zero : f32) outs(%wide : tensor<?x?xf32>) -> tensor<?x?xf32>
  %product = linalg.matmul ins(%x, %w : tensor<?x?xbf16>, tensor<?x?xbf16>)
      outs(%zeros : tensor<?x?xf32>) -> tensor<?x?xf32>
  %narrow = tensor.empty(%m, %n) : tensor<?x?xbf16>
  %y = linalg.generic
      {indexing_maps = [#all, #column, #all], iterator_types = ["parallel", "parallel"]}
      ins(%product, %bias : tensor<?x?xf32>, tensor<?xbf16>) outs(%narrow : tensor<?x?xbf16>) {
  ^bb0(%sum: f32, %b: bf16, %old: bf16):
    %offset = arith.extf %b : bf16 to f32
    %biased = arith.addf %sum, %offset : f32
    %relu = arith.maximumf %biased, %zero : f32
    %rounded = arith.truncf %relu : f32 to bf16
    linalg.yield %rounded : bf16
  } -> tensor<?x?xbf16>
  return %y : tensor<?x?xbf16>
}
