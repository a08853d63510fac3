// A few queries against a long cache of keys and values, which is split over any number of ranks.
//
// Each rank attends to its own keys. The ranks then merge their maxima, their sums and their
// weighted values, so what they send does not grow with the cache.
//
//   tilewright shard examples/sharded_attention.mlir --ranks 4
//   tilewright bench examples/sharded_attention.mlir --ranks 2

shard.grid @ranks(shape = ?)

!queries = tensor<8x16x64xf32>
!cache = tensor<8x4096x64xf32>

func.func @attend(%q: !queries, %k: !cache, %v: !cache) -> !queries {
  %by_key = shard.sharding @ranks split_axes = [[], [0]] : !shard.sharding
  %k_split = shard.shard %k to %by_key : !cache
  %scale = arith.constant 0.125 : f32
  %empty = tensor.empty() : !queries
  %y = iree_linalg_ext.attention {indexing_maps = [
      affine_map<(h, m, d, n, e) -> (h, m, d)>, affine_map<(h, m, d, n, e) -> (h, n, d)>,
      affine_map<(h, m, d, n, e) -> (h, n, e)>, affine_map<(h, m, d, n, e) -> ()>,
      affine_map<(h, m, d, n, e) -> (h, m, e)>]}
      ins(%q, %k_split, %v, %scale : !queries, !cache, !cache, f32) outs(%empty : !queries) {
    ^bb0(%score: f32):
      iree_linalg_ext.yield %score : f32
  } -> !queries
  return %y : !queries
}
