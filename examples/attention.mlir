// Attention over (heads, tokens, head size), with every size known only at run time.
//
//   tilewright bench examples/attention.mlir --function causal_attention \
//       --input 12x512x64xf32 --input 12x512x64xf32 --input 12x512x64xf32

// The loops: head h, query i, key j, and the elements d of a key and e of a value.
#query  = affine_map<(h, i, j, d, e) -> (h, i, d)>
#key    = affine_map<(h, i, j, d, e) -> (h, j, d)>
#value  = affine_map<(h, i, j, d, e) -> (h, j, e)>
#scale  = affine_map<(h, i, j, d, e) -> ()>
#output = affine_map<(h, i, j, d, e) -> (h, i, e)>
!heads = tensor<?x?x?xf32>

// The usual scale, 1 / sqrt(head size), and a tensor of the result's shape.
func.func private @prepare(%query: !heads, %value: !heads) -> (f32, !heads) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %heads = tensor.dim %query, %c0 : !heads
  %tokens = tensor.dim %query, %c1 : !heads
  %key_size = tensor.dim %query, %c2 : !heads
  %value_size = tensor.dim %value, %c2 : !heads
  %integer = arith.index_cast %key_size : index to i64
  %float = arith.sitofp %integer : i64 to f32
  %scale = math.rsqrt %float : f32
  %empty = tensor.empty(%heads, %tokens, %value_size) : !heads
  return %scale, %empty : f32, !heads
}

func.func @attention(%query: !heads, %key: !heads, %value: !heads) -> !heads {
  %scale, %empty = call @prepare(%query, %value) : (!heads, !heads) -> (f32, !heads)
  %result = iree_linalg_ext.attention {indexing_maps = [#query, #key, #value, #scale, #output]}
      ins(%query, %key, %value, %scale : !heads, !heads, !heads, f32) outs(%empty : !heads) {
    ^bb0(%score: f32):
      iree_linalg_ext.yield %score : f32
  } -> !heads
  return %result : !heads
}

// No token sees a later one. The rule is in the score region, so there is no mask in memory.
func.func @causal_attention(%query: !heads, %key: !heads, %value: !heads) -> !heads {
  %scale, %empty = call @prepare(%query, %value) : (!heads, !heads) -> (f32, !heads)
  %minus_infinity = arith.constant 0xFF800000 : f32
  %result = iree_linalg_ext.attention {indexing_maps = [#query, #key, #value, #scale, #output]}
      ins(%query, %key, %value, %scale : !heads, !heads, !heads, f32) outs(%empty : !heads) {
    ^bb0(%score: f32):
      %i = iree_linalg_ext.index 1 : index
      %j = iree_linalg_ext.index 2 : index
      %is_later = arith.cmpi sgt, %j, %i : index
      %kept = arith.select %is_later, %minus_infinity, %score : f32
      iree_linalg_ext.yield %kept : f32
  } -> !heads
  return %result : !heads
}
