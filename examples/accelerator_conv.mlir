// A 3x3 int8 convolution whose 14x14 output no array of a power of two divides.

!image = tensor<1x16x16x32xi8>
!weights = tensor<3x3x32x64xi8>
!sums = tensor<1x14x14x64xi32>

func.func @conv(%image: !image, %weights: !weights, %init: !sums) -> !sums {
  %sums = linalg.conv_2d_nhwc_hwcf ins(%image, %weights : !image, !weights) outs(%init : !sums) -> !sums
  return %sums : !sums
}
