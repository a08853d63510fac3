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

func.func @tensors(%t: tensor<?x4xf32>, %n: index, %x: f32) {
  %0 = flow.tensor.bitcast %t : tensor<?x4xf32>{%n} -> tensor<?x8xi16>{%n}
  %1 = iree_tensor_ext.bitcast %t : tensor<?x4xf32>{%n} -> tensor<?x32xf4E2M1FN>{%n}
  %2 = flow.tensor.splat %x : tensor<?x4xf32>{%n}
  %3 = flow.tensor.empty : tensor<?x4xf32>{%n}
  %4 = flow.tensor.alloca : tensor<4xf32>
  %5 = flow.tensor.clone %t : tensor<?x4xf32>{%n}
  %6 = flow.tensor.load %t[%n, %n] : tensor<?x4xf32>{%n}
  %7 = flow.tensor.store %x, %t[%n, %n] : tensor<?x4xf32>{%n}
  %8 = flow.tensor.slice %t[%n, %n for %n, %n] : tensor<?x4xf32>{%n} -> tensor<?x2xf32>{%n}
  %9 = flow.tensor.update %8, %t[%n, %n] : tensor<?x2xf32>{%n} -> %t as tensor<?x4xf32>{%n}
  flow.tensor.trace "seen" = [%t : tensor<?x4xf32>{%n}, %4 : tensor<4xf32>]
  return
}

func.func @hints(%t: tensor<?xf32>, %n: index, %k: i32) {
  %0 = flow.tensor.barrier %t : tensor<?xf32>{%n} on #hal.device.promise<@a>
  %1 = flow.tensor.transfer %t : tensor<?xf32>{%n} to #hal.device.promise<@a>
  %2 = iree_encoding.set_encoding %t encoding_dims{%n} : tensor<?xf32> -> tensor<?xf32, #iree_encoding.testing<>>
  %3 = iree_encoding.unset_encoding %2 : tensor<?xf32, #iree_encoding.testing<>> -> tensor<?xf32>{%n}
  %4 = flow.tensor.encode %t : tensor<?xf32>{%n} -> tensor<?xf32, #iree_encoding.testing<>>{%n}
  %5 = iree_tensor_ext.compute_barrier.start %t : tensor<?xf32>{%n} -> tensor<?xf32>
  %6 = iree_tensor_ext.compute_barrier.end %t : tensor<?xf32>{%n} -> tensor<?xf32>
  %7:2 = util.assume.int %n<umin = 1, udiv = 2>, %k[<umax = 1>, <>] : index, i32
  %8 = util.numeric.optional_narrow %k : i32 as ui7 <min_value = 0 : ui7, max_value = 127 : ui7>
  %9 = util.align %n, %n : index
  %10 = util.switch i32 from [%k, %8] at %n else %k : i32
  %11 = flow.dispatch.region[%n] -> (tensor<?xf32>{%n}) {
    flow.return %t : tensor<?xf32>
  } count(%w: index) -> (index, index, index) {
    flow.return %w, %w, %w : index, index, index
  }
  return
}

util.global private mutable @state = dense<2.0> : tensor<f32>
util.global private @width <inlining_policy = #util.inline.never> : i32
util.global private @table : tensor<?xf32> = dense<1.0> : tensor<2xf32>
util.initializer {
  %0 = arith.constant 4 : i32
  util.global.store %0, @width : i32
  util.return
}
util.func public @globals() {
  %0 = util.global.load immutable @width : i32
  %1 = util.global.load @state : tensor<f32>
  util.global.store %1, @state : tensor<f32>
  util.return
}

func.func @after_llvm_22(%h: f16, %k: i32, %q: tensor<4x64xf4E2M1FN>, %s: tensor<4x2xf8E8M0FNU>, %c: tensor<4x4xf32>) {
  %0 = arith.convertf %h downward : f16 to bf16
  %1 = arith.flush_denormals %h : f16
  %2:2 = arith.subui_extended %k, %k : i32, i1
  %3 = linalg.scaled_contract indexing_maps = [
      affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (m, k floordiv 32)>,
      affine_map<(m, n, k) -> (n, k)>, affine_map<(m, n, k) -> (n, k floordiv 32)>,
      affine_map<(m, n, k) -> (m, n)>]
      ins(%q, %s, %q, %s : tensor<4x64xf4E2M1FN>, tensor<4x2xf8E8M0FNU>, tensor<4x64xf4E2M1FN>, tensor<4x2xf8E8M0FNU>)
      outs(%c : tensor<4x4xf32>) -> tensor<4x4xf32>
  return
}
