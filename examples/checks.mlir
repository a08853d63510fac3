// Functions that test themselves. `util.unfoldable_constant` hides a value from the optimiser, so
// that compiled code computes the answer.
//
//   tilewright check examples/checks.mlir

func.func @row_sums() {
  %matrix = util.unfoldable_constant dense<[[1, 2, 3], [4, 5, 6]]> : tensor<2x3xi32>
  %zeros = arith.constant dense<0> : tensor<2xi32>
  %sums = linalg.reduce { arith.addi }
      ins(%matrix : tensor<2x3xi32>) outs(%zeros : tensor<2xi32>) dimensions = [1]
  check.expect_eq_const(%sums, dense<[6, 15]> : tensor<2xi32>) : tensor<2xi32>
  return
}

// The second element is ln 3 above the first, so it gets three times the weight.
func.func @softmax() {
  %logits = util.unfoldable_constant dense<[100.0, 101.098612]> : tensor<2xf32>
  %empty = tensor.empty() : tensor<2xf32>
  %weights = linalg.softmax dimension(0)
      ins(%logits : tensor<2xf32>) outs(%empty : tensor<2xf32>) -> tensor<2xf32>
  check.expect_almost_eq_const(%weights, dense<[0.25, 0.75]> : tensor<2xf32>) : tensor<2xf32>
  return
}
