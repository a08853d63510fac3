// The programs of cliffs.py.

!table = tensor<256x8192xf32>
!long = tensor<1000000xf32>
!square = tensor<256x256xcomplex<f32>>
#element = affine_map<(row, column) -> (row, column)>
#row = affine_map<(row, column) -> (row)>

func.func @argmax(%table: !table) -> tensor<256xi64> {
  %lowest = arith.constant dense<0xFF800000> : tensor<256xf32>
  %first = arith.constant dense<0> : tensor<256xi64>
  %maxima, %places = linalg.generic
      {indexing_maps = [#element, #row, #row], iterator_types = ["parallel", "reduction"]}
      ins(%table : !table) outs(%lowest, %first : tensor<256xf32>, tensor<256xi64>) {
  ^bb0(%value: f32, %best: f32, %place: i64):
    %wins = arith.cmpf ogt, %value, %best : f32
    %column = linalg.index 1 : index
    %here = arith.index_cast %column : index to i64
    %new_best = arith.select %wins, %value, %best : f32
    %new_place = arith.select %wins, %here, %place : i64
    linalg.yield %new_best, %new_place : f32, i64
  } -> (tensor<256xf32>, tensor<256xi64>)
  return %places : tensor<256xi64>
}

func.func @cumsum(%table: !table) -> !table {
  %empty = tensor.empty() : !table
  %zeros = arith.constant dense<0.0> : tensor<256xf32>
  %sums, %totals = iree_linalg_ext.scan dimension(1) inclusive(true)
      ins(%table : !table) outs(%empty, %zeros : !table, tensor<256xf32>) {
  ^bb0(%so_far: f32, %value: f32):
    %sum = arith.addf %so_far, %value : f32
    iree_linalg_ext.yield %sum : f32
  } -> !table, tensor<256xf32>
  return %sums : !table
}

func.func @exp_f64(%values: tensor<1000000xf64>) -> tensor<1000000xf64> {
  %powers = math.exp %values : tensor<1000000xf64>
  return %powers : tensor<1000000xf64>
}

func.func @atan_f32(%values: !long) -> !long {
  %angles = math.atan %values : !long
  return %angles : !long
}

func.func @complex_matmul(%left: !square, %right: !square) -> !square {
  %zeros = arith.constant dense<(0.0, 0.0)> : !square
  %product = linalg.matmul ins(%left, %right : !square, !square) outs(%zeros : !square) -> !square
  return %product : !square
}

// An exponential, one element in each trip.
func.func @scalar_loop(%values: !long) -> !long {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %length = tensor.dim %values, %zero : !long
  %powers = scf.for %at = %zero to %length step %one iter_args(%partial = %values) -> (!long) {
    %value = tensor.extract %values[%at] : !long
    %power = math.exp %value : f32
    %next = tensor.insert %power into %partial[%at] : !long
    scf.yield %next : !long
  }
  return %powers : !long
}

// One of MobileNetV2's last layers, with its padding in place.
func.func @depthwise(%image: tensor<1x960x9x9xf32>, %filters: tensor<960x3x3xf32>)
    -> tensor<1x960x7x7xf32> {
  %zeros = arith.constant dense<0.0> : tensor<1x960x7x7xf32>
  %filtered = linalg.depthwise_conv_2d_nchw_chw
      {dilations = dense<1> : tensor<2xi64>, strides = dense<1> : tensor<2xi64>}
      ins(%image, %filters : tensor<1x960x9x9xf32>, tensor<960x3x3xf32>)
      outs(%zeros : tensor<1x960x7x7xf32>) -> tensor<1x960x7x7xf32>
  return %filtered : tensor<1x960x7x7xf32>
}
