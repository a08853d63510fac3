// One transformer block, tensor-parallel over any number of ranks:
//
//   h = x + attention(norm(x) Wq, norm(x) Wk, norm(x) Wv) Wo,    y = h + relu(norm(h) W1) W2
//
// Two annotations split the rows of Wo and W2. Propagation then splits the heads and the hidden
// size, and with them the other four weights, and each half of the block needs one all-reduce.
//
//   tilewright shard examples/sharded_transformer.mlir --ranks 4
//   tilewright bench examples/sharded_transformer.mlir --ranks 2

shard.grid @ranks(shape = ?)

#all = affine_map<(i, j) -> (i, j)>
#row = affine_map<(i, j) -> (i)>
!x = tensor<128x256xf32>
!heads = tensor<128x8x32xf32>
!hidden = tensor<128x1024xf32>
!w = tensor<256x256xf32>
!w1 = tensor<256x1024xf32>
!w2 = tensor<1024x256xf32>

// Divides each row by its root mean square.
func.func private @norm(%x: !x) -> !x {
  %zeros = arith.constant dense<0.0> : tensor<128xf32>
  %squares = linalg.generic {indexing_maps = [#all, #row], iterator_types = ["parallel", "reduction"]}
      ins(%x : !x) outs(%zeros : tensor<128xf32>) {
    ^bb0(%v: f32, %total: f32):
      %square = arith.mulf %v, %v : f32
      %sum = arith.addf %total, %square : f32
      linalg.yield %sum : f32
  } -> tensor<128xf32>
  %empty = tensor.empty() : !x
  %y = linalg.generic {indexing_maps = [#all, #row, #all], iterator_types = ["parallel", "parallel"]}
      ins(%x, %squares : !x, tensor<128xf32>) outs(%empty : !x) {
    ^bb0(%v: f32, %sum: f32, %unused: f32):
      %width = arith.constant 256.0 : f32
      %epsilon = arith.constant 1.0e-6 : f32
      %mean = arith.divf %sum, %width : f32
      %safe = arith.addf %mean, %epsilon : f32
      %factor = math.rsqrt %safe : f32
      %scaled = arith.mulf %v, %factor : f32
      linalg.yield %scaled : f32
  } -> !x
  return %y : !x
}

func.func private @project(%x: !x, %w: !w) -> !heads {
  %zeros = arith.constant dense<0.0> : !x
  %flat = linalg.matmul ins(%x, %w : !x, !w) outs(%zeros : !x) -> !x
  %heads = tensor.expand_shape %flat [[0], [1, 2]] output_shape [128, 8, 32] : !x into !heads
  return %heads : !heads
}

func.func @block(%x: !x, %wq: !w, %wk: !w, %wv: !w, %wo: !w, %w1: !w1, %w2: !w2) -> !x {
  %by_row = shard.sharding @ranks split_axes = [[0]] : !shard.sharding
  %wo_split = shard.shard %wo to %by_row : !w
  %w2_split = shard.shard %w2 to %by_row : !w2

  %n = func.call @norm(%x) : (!x) -> !x
  %q = func.call @project(%n, %wq) : (!x, !w) -> !heads
  %k = func.call @project(%n, %wk) : (!x, !w) -> !heads
  %v = func.call @project(%n, %wv) : (!x, !w) -> !heads
  %scale = arith.constant 0.176776695 : f32
  %empty = tensor.empty() : !heads
  %heads = iree_linalg_ext.attention {indexing_maps = [
      affine_map<(h, m, d, n, e) -> (m, h, d)>, affine_map<(h, m, d, n, e) -> (n, h, d)>,
      affine_map<(h, m, d, n, e) -> (n, h, e)>, affine_map<(h, m, d, n, e) -> ()>,
      affine_map<(h, m, d, n, e) -> (m, h, e)>]}
      ins(%q, %k, %v, %scale : !heads, !heads, !heads, f32) outs(%empty : !heads) {
    ^bb0(%score: f32):
      iree_linalg_ext.yield %score : f32
  } -> !heads
  %mixed = tensor.collapse_shape %heads [[0], [1, 2]] : !heads into !x
  %h = linalg.matmul ins(%mixed, %wo_split : !x, !w) outs(%x : !x) -> !x

  %m = func.call @norm(%h) : (!x) -> !x
  %zeros = arith.constant dense<0.0> : !hidden
  %up = linalg.matmul ins(%m, %w1 : !x, !w1) outs(%zeros : !hidden) -> !hidden
  %active = arith.maximumf %up, %zeros : !hidden
  %y = linalg.matmul ins(%active, %w2_split : !hidden, !w2) outs(%h : !x) -> !x
  return %y : !x
}
