func.func @attention(%q: tensor<?x4xf32>, %s: f32, %m: tensor<?x?xi1>) -> tensor<?x4xf32> {
  %0 = iree_linalg_ext.attention {indexing_maps = [
      affine_map<(m, k, j, n) -> (m, k)>, affine_map<(m, k, j, n) -> (j, k)>,
      affine_map<(m, k, j, n) -> (j, n)>, affine_map<(m, k, j, n) -> ()>,
      affine_map<(m, k, j, n) -> (m, j)>, affine_map<(m, k, j, n) -> (m, n)>]}
      ins(%q, %q, %q, %s, %m : tensor<?x4xf32>, tensor<?x4xf32>, tensor<?x4xf32>, f32, tensor<?x?xi1>)
      outs(%q : tensor<?x4xf32>) {
  ^bb0(%score: f32):
    %row = iree_linalg_ext.index 0 : index
    iree_linalg_ext.yield %score : f32
  } -> tensor<?x4xf32>
  return %0 : tensor<?x4xf32>
}

func.func @online(%q: memref<2x4xf32>, %s: f32, %r: memref<2xf32>) {
  iree_linalg_ext.online_attention <indexing_maps = [
      affine_map<(m, k, j, n) -> (m, k)>, affine_map<(m, k, j, n) -> (j, k)>,
      affine_map<(m, k, j, n) -> (j, n)>, affine_map<(m, k, j, n) -> ()>,
      affine_map<(m, k, j, n) -> (m, n)>, affine_map<(m, k, j, n) -> (m)>, affine_map<(m, k, j, n) -> (m)>]>
      ins(%q, %q, %q, %s : memref<2x4xf32>, memref<2x4xf32>, memref<2x4xf32>, f32)
      outs(%q, %r, %r : memref<2x4xf32>, memref<2xf32>, memref<2xf32>) {
  ^bb0(%score: f32):
    iree_linalg_ext.yield %score : f32
  }
  return
}

util.func public @values(%n: index) {
  %0 = util.unfoldable_constant dense<1.0> : tensor<2xf32>
  %1:2 = util.optimization_barrier %0, %n : tensor<2xf32>, index
  %2 = flow.tensor.constant dense<[1, 2]> : tensor<2xi8>
  %3 = flow.tensor.dynamic_constant dense<1> : tensor<2xi8> -> tensor<?xi8>
  %4 = flow.tensor.tie_shape %3 : tensor<?xi8>{%n}
  %5 = flow.tensor.reshape %4 : tensor<?xi8>{%n} -> tensor<1x?xi8>{%n}
  util.call @values(%n) : (index) -> ()
  util.return
}

func.func @checks(%n: i32, %t: tensor<2xf32>, %b: tensor<2xi1>) {
  check.expect_true(%n) : i32
  check.expect_false(%n) : i32
  check.expect_all_true(%b) : tensor<2xi1>
  check.expect_eq(%t, %t) : tensor<2xf32>
  check.expect_eq_const(%b, dense<true> : tensor<2xi1>) : tensor<2xi1>
  check.expect_almost_eq(%t, %t, atol 0.5, rtol 0.25) : tensor<2xf32>
  check.expect_almost_eq_const(%t, dense<1.0> : tensor<2xf32>, rtol 0.1) : tensor<2xf32>
  return
}
