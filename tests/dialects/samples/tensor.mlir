func.func @elements(%t: tensor<?x4xf32>, %u: tensor<*xf32>, %i: index, %x: f32) {
  tensor.empty(%i) : tensor<?x4xf32>
  tensor.empty() : tensor<f32>
  tensor.dim %t, %i : tensor<?x4xf32>
  tensor.rank %u : tensor<*xf32>
  tensor.cast %u : tensor<*xf32> to tensor<2x?xf32>
  tensor.extract %t[%i, %i] : tensor<?x4xf32>
  tensor.insert %x into %t[%i, %i] : tensor<?x4xf32>
  tensor.splat %x : tensor<4xf32>
  tensor.splat %x[%i] : tensor<?xf32>
  tensor.from_elements %x, %x : tensor<1x2xf32>
  tensor.from_elements : tensor<0xf32>
  tensor.generate %i {
  ^bb0(%a: index, %b: index):
    tensor.yield %x : f32
  } : tensor<?x2xf32>
  tensor.generate {
  ^bb0(%a: index):
    tensor.yield %x : f32
  } : tensor<2xf32>
  return
}

func.func @views(%t: tensor<?x4xf32>, %row: tensor<4xf32>, %one: tensor<1x1xf32>, %i: index, %x: f32) {
  tensor.extract_slice %t[%i, 0] [%i, 2] [1, 2] : tensor<?x4xf32> to tensor<?x2xf32>
  tensor.extract_slice %t[3, 0] [1, 4] [1, 1] {tag} : tensor<?x4xf32> to tensor<4xf32>
  tensor.insert_slice %row into %t[%i, 0] [1, 4] [1, 1] : tensor<4xf32> into tensor<?x4xf32>
  tensor.expand_shape %t [[0, 1], [2]] output_shape [%i, 2, 4] : tensor<?x4xf32> into tensor<?x2x4xf32>
  tensor.collapse_shape %t [[0, 1]] : tensor<?x4xf32> into tensor<?xf32>
  tensor.collapse_shape %one [] : tensor<1x1xf32> into tensor<f32>
  tensor.pad %t nofold low[1, %i] high[%i, 0] {
  ^bb0(%a: index, %b: index):
    tensor.yield %x : f32
  } : tensor<?x4xf32> to tensor<?x?xf32>
  tensor.pad %row low[1] high[2] {
  ^bb0(%a: index):
    tensor.yield %x : f32
  } {tag} : tensor<4xf32> to tensor<7xf32>
  tensor.concat dim(0) %row, %row : (tensor<4xf32>, tensor<4xf32>) -> tensor<8xf32>
  return
}

func.func @rearranged(%t: tensor<?x4xf32>, %u: tensor<*xf32>, %shape: tensor<3xi32>,
    %any: tensor<?xindex>, %one: tensor<?x1xindex>, %two: tensor<3x2x2xi16>, %s: tensor<3x2xf32>) {
  tensor.bitcast %t : tensor<?x4xf32> to tensor<?x4xui32>
  tensor.reshape %t(%shape) : (tensor<?x4xf32>, tensor<3xi32>) -> tensor<?x?x2xf32>
  tensor.reshape %u(%any) {tag} : (tensor<*xf32>, tensor<?xindex>) -> tensor<*xf32>
  tensor.gather %t[%one] gather_dims([1]) : (tensor<?x4xf32>, tensor<?x1xindex>) -> tensor<?x?x1xf32>
  tensor.gather %t[%two] gather_dims([0, 1]) unique : (tensor<?x4xf32>, tensor<3x2x2xi16>) -> tensor<3x2xf32>
  tensor.scatter %t into %t[%one] scatter_dims([0]) unique
    : (tensor<?x4xf32>, tensor<?x4xf32>, tensor<?x1xindex>) -> tensor<?x4xf32>
  tensor.scatter %s into %t[%two] scatter_dims([0, 1]) unique
    : (tensor<3x2xf32>, tensor<?x4xf32>, tensor<3x2x2xi16>) -> tensor<?x4xf32>
  return
}
