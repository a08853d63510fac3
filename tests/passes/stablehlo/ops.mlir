// The ops and the forms that JAX seldom writes. XLA runs each of these programs too.
func.func @main(%a: tensor<2x3xf32>, %b: tensor<3x4xf32>, %v: tensor<3xf32>) -> (tensor<2x4xf32>, tensor<2xf32>, tensor<5x3xf32>) {
  %0 = stablehlo.dot %a, %b, precision = [HIGH, DEFAULT] : (tensor<2x3xf32>, tensor<3x4xf32>) -> tensor<2x4xf32>
  %1 = stablehlo.dot %a, %v : (tensor<2x3xf32>, tensor<3xf32>) -> tensor<2xf32>
  %2 = stablehlo.broadcast %v, sizes = [5] : (tensor<3xf32>) -> tensor<5x3xf32>
  return %0, %1, %2 : tensor<2x4xf32>, tensor<2xf32>, tensor<5x3xf32>
}
// -----
func.func @main(%x: tensor<2x7x4xf32>, %w: tensor<3x2x6xf32>) -> tensor<2x5x6xf32> {
  %0 = stablehlo.convolution(%x, %w) dim_numbers = [b, 0, f]x[0, i, o]->[b, 0, f], window = {stride = [2], pad = [[2, -1]], lhs_dilate = [2], rhs_dilate = [2], reverse = [true]} {batch_group_count = 1 : i64, feature_group_count = 2 : i64} : (tensor<2x7x4xf32>, tensor<3x2x6xf32>) -> tensor<2x5x6xf32>
  return %0 : tensor<2x5x6xf32>
}
// -----
func.func @main(%x: tensor<3x4x5xf32>, %dy: tensor<3x4x5xf32>, %scale: tensor<4xf32>, %offset: tensor<4xf32>) -> (tensor<3x4x5xf32>, tensor<3x4x5xf32>, tensor<3x4x5xf32>, tensor<4xf32>, tensor<4xf32>) {
  %y, %mean, %variance = "stablehlo.batch_norm_training"(%x, %scale, %offset) <{epsilon = 0.25 : f32, feature_index = 1 : i64}> : (tensor<3x4x5xf32>, tensor<4xf32>, tensor<4xf32>) -> (tensor<3x4x5xf32>, tensor<4xf32>, tensor<4xf32>)
  %z = "stablehlo.batch_norm_inference"(%dy, %scale, %offset, %mean, %variance) <{epsilon = 0.5 : f32, feature_index = 1 : i64}> : (tensor<3x4x5xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>) -> tensor<3x4x5xf32>
  %g:3 = "stablehlo.batch_norm_grad"(%x, %scale, %mean, %variance, %dy) <{epsilon = 0.25 : f32, feature_index = 1 : i64}> : (tensor<3x4x5xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<3x4x5xf32>) -> (tensor<3x4x5xf32>, tensor<4xf32>, tensor<4xf32>)
  return %y, %z, %g#0, %g#1, %g#2 : tensor<3x4x5xf32>, tensor<3x4x5xf32>, tensor<3x4x5xf32>, tensor<4xf32>, tensor<4xf32>
}
// -----
func.func @main(%a: tensor<6xf32>, %n: tensor<6xui8>) -> (tensor<6xf32>, tensor<6xf32>, tensor<6xf32>) {
  %half = stablehlo.constant dense<0.5> : tensor<f32>
  %0 = "stablehlo.map"(%a, %n) <{dimensions = array<i64: 0>}> ({
  ^bb0(%x: tensor<f32>, %k: tensor<ui8>):
    %f = stablehlo.convert %k : (tensor<ui8>) -> tensor<f32>
    %two = stablehlo.constant dense<2.0> : tensor<f32>
    %y = stablehlo.multiply %f, %two : tensor<f32>
    %z = stablehlo.add %x, %y : tensor<f32>
    stablehlo.return %z : tensor<f32>
  }) : (tensor<6xf32>, tensor<6xui8>) -> tensor<6xf32>
  %1 = stablehlo.logistic %a : tensor<6xf32>
  %2 = stablehlo.clamp %half, %a, %0 : (tensor<f32>, tensor<6xf32>, tensor<6xf32>) -> tensor<6xf32>
  return %0, %1, %2 : tensor<6xf32>, tensor<6xf32>, tensor<6xf32>
}
// -----
!pair = tuple<tensor<4xui16>, !stablehlo.token>
func.func @main(%p: tensor<i1>, %k: tensor<i32>, %x: tensor<4xui16>) -> (tensor<4xui16>, tensor<i32>, tensor<ui32>) {
  %token = stablehlo.create_token : !stablehlo.token
  %end:3 = stablehlo.while(%y = %x, %t = %token, %i = %k) : tensor<4xui16>, !stablehlo.token, tensor<i32>
  cond {
    %limit = stablehlo.constant dense<9> : tensor<i32>
    %more = stablehlo.compare LT, %i, %limit : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %z = "stablehlo.if"(%p) ({
      %sum = stablehlo.add %y, %x : tensor<4xui16>
      stablehlo.return %sum : tensor<4xui16>
    }, {
      %flipped = stablehlo.not %y : tensor<4xui16>
      stablehlo.return %flipped : tensor<4xui16>
    }) : (tensor<i1>) -> tensor<4xui16>
    %j = "stablehlo.case"(%k) ({
      %two = stablehlo.constant dense<2> : tensor<i32>
      stablehlo.return %two : tensor<i32>
    }, {
      %three = stablehlo.constant dense<3> : tensor<i32>
      stablehlo.return %three : tensor<i32>
    }) : (tensor<i32>) -> tensor<i32>
    %next = stablehlo.add %i, %j : tensor<i32>
    %later = stablehlo.after_all %t, %token : !stablehlo.token
    stablehlo.return %z, %later, %next : tensor<4xui16>, !stablehlo.token, tensor<i32>
  }
  %inner = stablehlo.tuple %end#0, %end#1 : !pair
  %outer = stablehlo.tuple %inner, %end#2 : tuple<!pair, tensor<i32>>
  %pair = stablehlo.get_tuple_element %outer[0] : (tuple<!pair, tensor<i32>>) -> !pair
  %y = stablehlo.get_tuple_element %pair[0] : (!pair) -> tensor<4xui16>
  %i = stablehlo.get_tuple_element %outer[1] : (tuple<!pair, tensor<i32>>) -> tensor<i32>
  %id = stablehlo.replica_id : tensor<ui32>
  return %y, %i, %id : tensor<4xui16>, tensor<i32>, tensor<ui32>
}
// -----
func.func @main(%x: tensor<5x6xf32>, %first: tensor<2x7xi8>, %bare: tensor<7xui64>) -> (tensor<2x7x3xf32>, tensor<7x5xf32>) {
  %0 = "stablehlo.gather"(%x, %first) <{dimension_numbers = #stablehlo.gather<offset_dims = [0, 2], start_index_map = [1, 0]>, slice_sizes = array<i64: 2, 3>}> : (tensor<5x6xf32>, tensor<2x7xi8>) -> tensor<2x7x3xf32>
  %1 = "stablehlo.gather"(%x, %bare) <{dimension_numbers = #stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [1], start_index_map = [1], index_vector_dim = 1>, slice_sizes = array<i64: 5, 1>}> : (tensor<5x6xf32>, tensor<7xui64>) -> tensor<7x5xf32>
  return %0, %1 : tensor<2x7x3xf32>, tensor<7x5xf32>
}
// -----
func.func @main(%a: tensor<4x2xf32>, %b: tensor<4x2xi32>, %at: tensor<9xi32>, %u: tensor<2x9xf32>, %v: tensor<2x9xi32>) -> (tensor<4x2xf32>, tensor<4x2xi32>) {
  %0:2 = "stablehlo.scatter"(%a, %b, %at, %u, %v) <{scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [0], inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}> ({
  ^bb0(%x: tensor<f32>, %i: tensor<i32>, %y: tensor<f32>, %j: tensor<i32>):
    %sum = stablehlo.add %x, %y : tensor<f32>
    %most = stablehlo.maximum %i, %j : tensor<i32>
    stablehlo.return %sum, %most : tensor<f32>, tensor<i32>
  }) : (tensor<4x2xf32>, tensor<4x2xi32>, tensor<9xi32>, tensor<2x9xf32>, tensor<2x9xi32>) -> (tensor<4x2xf32>, tensor<4x2xi32>)
  return %0#0, %0#1 : tensor<4x2xf32>, tensor<4x2xi32>
}
// -----
func.func @main(%x: tensor<40xi32>) -> (tensor<6xi1>, tensor<40xi32>, tensor<40xi1>) {
  %a = stablehlo.constant dense<[0xFFC00000, -0.0, 0.0, 0x7F800000, 0x7FC00000, -2.0]> : tensor<6xf32>
  %b = stablehlo.constant dense<[0xFF800000, 0.0, -0.0, 0x7FC00000, 0x7FC00000, -1.0]> : tensor<6xf32>
  %c:2 = stablehlo.optimization_barrier %a, %b : tensor<6xf32>, tensor<6xf32>
  %0 = stablehlo.compare LT, %c#0, %c#1, TOTALORDER : (tensor<6xf32>, tensor<6xf32>) -> tensor<6xi1>
  %y = stablehlo.reverse %x, dims = [0] : tensor<40xi32>
  %1 = stablehlo.power %x, %y : tensor<40xi32>
  %2 = stablehlo.convert %x : (tensor<40xi32>) -> tensor<40xi1>
  return %0, %1, %2 : tensor<6xi1>, tensor<40xi32>, tensor<40xi1>
}
// -----
func.func @main(%a: tensor<2x3xf32>, %row: tensor<3xf32>, %column: tensor<2xf32>, %z: tensor<3xcomplex<f32>>) -> (tensor<2x3xf32>, tensor<2x3xi1>, tensor<2x3xf32>, tensor<3xcomplex<f32>>, tensor<3xi1>) {
  %0 = chlo.broadcast_add %a, %row : (tensor<2x3xf32>, tensor<3xf32>) -> tensor<2x3xf32>
  %1 = chlo.broadcast_compare %a, %row {comparison_direction = #chlo<comparison_direction GT>} : (tensor<2x3xf32>, tensor<3xf32>) -> tensor<2x3xi1>
  %one = "chlo.constant_like"(%a) <{value = 1.5 : f32}> : (tensor<2x3xf32>) -> tensor<2x3xf32>
  %2 = chlo.broadcast_select %1, %one, %0 : (tensor<2x3xi1>, tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x3xf32>
  %3 = chlo.conj %z : tensor<3xcomplex<f32>> -> tensor<3xcomplex<f32>>
  %c = chlo.constant dense<[0xFF800000, 0x7F800000, 1.0]> : tensor<3xf32>
  %4 = chlo.is_neg_inf %c : tensor<3xf32> -> tensor<3xi1>
  return %0, %1, %2, %3, %4 : tensor<2x3xf32>, tensor<2x3xi1>, tensor<2x3xf32>, tensor<3xcomplex<f32>>, tensor<3xi1>
}
// -----
func.func @main(%a: tensor<2x2xf32>) -> tensor<2x2xf32> {
  %m = stablehlo.constant dense<[[4.0, 2.0], [99.0, 10.0]]> : tensor<2x2xf32>
  %u = stablehlo.cholesky %m, lower = false : tensor<2x2xf32>
  %1 = "stablehlo.triangular_solve"(%u, %a) <{left_side = true, lower = false, transpose_a = #stablehlo<transpose TRANSPOSE>, unit_diagonal = false}> : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32>
  return %1 : tensor<2x2xf32>
}
