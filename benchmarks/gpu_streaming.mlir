// Kernels that memory bounds. The GPU benchmark fills in the width and the element type, and the
// ops that convert between that type and f32.

!e = $type
!m = tensor<?x${width}x!e>
!row = tensor<${width}x!e>
!column = tensor<?x!e>
!turned = tensor<${width}x?x!e>
#all = affine_map<(i, j) -> (i, j)>
#row = affine_map<(i, j) -> (i)>
#col = affine_map<(i, j) -> (j)>

func.func @add(%x: !m, %y: !m) -> !m {
  %sum = arith.addf %x, %y : !m
  return %sum : !m
}

func.func @transpose(%x: !m) -> !turned {
  %c0 = arith.constant 0 : index
  %rows = tensor.dim %x, %c0 : !m
  %empty = tensor.empty(%rows) : !turned
  %y = linalg.transpose ins(%x : !m) outs(%empty : !turned) permutation = [1, 0]
  return %y : !turned
}

func.func @row_sums(%x: !m) -> !column {
  %c0 = arith.constant 0 : index
  %rows = tensor.dim %x, %c0 : !m
  %zero = arith.constant 0.0 : !e
  %zeros = tensor.splat %zero[%rows] : !column
  %y = linalg.reduce { arith.addf } ins(%x : !m) outs(%zeros : !column) dimensions = [1]
  return %y : !column
}

func.func @column_sums(%x: !m) -> !row {
  %zeros = arith.constant dense<0.0> : !row
  %y = linalg.reduce { arith.addf } ins(%x : !m) outs(%zeros : !row) dimensions = [0]
  return %y : !row
}

func.func @sum(%x: !m) -> tensor<!e> {
  %zero = arith.constant dense<0.0> : tensor<!e>
  %y = linalg.reduce { arith.addf } ins(%x : !m) outs(%zero : tensor<!e>) dimensions = [0, 1]
  return %y : tensor<!e>
}

func.func @softmax(%x: !m) -> !m {
  %c0 = arith.constant 0 : index
  %rows = tensor.dim %x, %c0 : !m
  %empty = tensor.empty(%rows) : !m
  %y = linalg.softmax dimension(1) ins(%x : !m) outs(%empty : !m) -> !m
  return %y : !m
}

// Its arithmetic is in f32 whatever the elements are, as PyTorch's is.
func.func @layernorm(%x: !m, %gain: !row, %bias: !row) -> !m {
  %c0 = arith.constant 0 : index
  %rows = tensor.dim %x, %c0 : !m
  %zero = arith.constant 0.0 : f32
  %width = arith.constant $width.0 : f32
  %eps = arith.constant 1.0e-5 : f32
  %zeros = tensor.splat %zero[%rows] : tensor<?xf32>
  %sum = linalg.generic {indexing_maps = [#all, #row], iterator_types = ["parallel", "reduction"]}
      ins(%x : !m) outs(%zeros : tensor<?xf32>) {
    ^bb0(%in: !e, %acc: f32):
      %wide = $widen %in : !e to f32
      %s = arith.addf %wide, %acc : f32
      linalg.yield %s : f32
  } -> tensor<?xf32>
  %squares = linalg.generic {indexing_maps = [#all, #row, #row], iterator_types = ["parallel", "reduction"]}
      ins(%x, %sum : !m, tensor<?xf32>) outs(%zeros : tensor<?xf32>) {
    ^bb0(%in: !e, %total: f32, %acc: f32):
      %wide = $widen %in : !e to f32
      %mean = arith.divf %total, %width : f32
      %d = arith.subf %wide, %mean : f32
      %dd = arith.mulf %d, %d : f32
      %s = arith.addf %dd, %acc : f32
      linalg.yield %s : f32
  } -> tensor<?xf32>
  %empty = tensor.empty(%rows) : !m
  %y = linalg.generic {indexing_maps = [#all, #row, #row, #col, #col, #all], iterator_types = ["parallel", "parallel"]}
      ins(%x, %sum, %squares, %gain, %bias : !m, tensor<?xf32>, tensor<?xf32>, !row, !row)
      outs(%empty : !m) {
    ^bb0(%in: !e, %total: f32, %sq: f32, %g: !e, %b: !e, %out: !e):
      %wide = $widen %in : !e to f32
      %wide_g = $widen %g : !e to f32
      %wide_b = $widen %b : !e to f32
      %mean = arith.divf %total, %width : f32
      %var = arith.divf %sq, %width : f32
      %safe = arith.addf %var, %eps : f32
      %inv = math.rsqrt %safe : f32
      %d = arith.subf %wide, %mean : f32
      %unit = arith.mulf %d, %inv : f32
      %scaled = arith.mulf %unit, %wide_g : f32
      %r = arith.addf %scaled, %wide_b : f32
      %narrow = $narrow %r : f32 to !e
      linalg.yield %narrow : !e
  } -> !m
  return %y : !m
}
