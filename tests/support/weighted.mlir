// A layer with named weights, and two globals that start as parameters and then change.
util.global private @w = #stream.parameter.named<"model"::"w"> : tensor<48x40xf32>
util.global private mutable @total = #stream.parameter.named<"model"::"total"> : tensor<48xf32>
util.global private mutable @calls = #stream.parameter.named<"model"::"calls"> : tensor<i64>

// Adds the rows of x @ w.T to the total, and gives the product.
func.func @main(%x: tensor<?x40xf32> {iree.abi.name = "*/ x\0A\\"}) -> tensor<?x48xf32> {
  %c0 = arith.constant 0 : index
  %rows = tensor.dim %x, %c0 : tensor<?x40xf32>
  %w = util.global.load @w : tensor<48x40xf32>
  %room = tensor.empty() : tensor<40x48xf32>
  %turned = linalg.transpose ins(%w : tensor<48x40xf32>) outs(%room : tensor<40x48xf32>) permutation = [1, 0]
  %zero = arith.constant 0.0 : f32
  %zeros = tensor.splat %zero[%rows] : tensor<?x48xf32>
  %y = linalg.matmul ins(%x, %turned : tensor<?x40xf32>, tensor<40x48xf32>) outs(%zeros : tensor<?x48xf32>) -> tensor<?x48xf32>
  %old = util.global.load @total : tensor<48xf32>
  %new = linalg.reduce { arith.addf } ins(%y : tensor<?x48xf32>) outs(%old : tensor<48xf32>) dimensions = [0]
  util.global.store %new, @total : tensor<48xf32>
  %one = arith.constant dense<1> : tensor<i64>
  %before = util.global.load @calls : tensor<i64>
  %after = arith.addi %before, %one : tensor<i64>
  util.global.store %after, @calls : tensor<i64>
  return %y : tensor<?x48xf32>
}

func.func @state() -> (tensor<48xf32>, tensor<i64>) {
  %total = util.global.load @total : tensor<48xf32>
  %calls = util.global.load @calls : tensor<i64>
  return %total, %calls : tensor<48xf32>, tensor<i64>
}

func.func @load_weights() -> i32 {
  %seven = arith.constant 7 : i32
  return %seven : i32
}
