!f0 = tensor<f32>
!f1 = tensor<?xf32>
!f2 = tensor<?x?xf32>
!f3 = tensor<?x?x?xf32>
!f4 = tensor<?x?x?x?xf32>
!f5 = tensor<?x?x?x?x?xf32>
!f6 = tensor<?x?x?x?x?x?xf32>
!i1 = tensor<?xi8>
!i2 = tensor<?x?xi8>
!i3 = tensor<?x?x?xi8>
!i4 = tensor<?x?x?x?xi8>
!i5 = tensor<?x?x?x?x?xi8>
!w2 = tensor<?x?xi32>
!w3 = tensor<?x?x?xi32>
!w4 = tensor<?x?x?x?xi32>
!w5 = tensor<?x?x?x?x?xi32>
!b2 = tensor<?x?xi1>
#ij = affine_map<(i, j) -> (i, j)>
#ji = affine_map<(i, j) -> (j, i)>
#mk = affine_map<(m, n, k) -> (m, k)>
#nk = affine_map<(m, n, k) -> (n, k)>
#mn = affine_map<(m, n, k) -> (m, n)>

func.func @each(%f0: !f0, %f1: !f1, %f2: !f2, %f3: !f3, %f4: !f4, %f5: !f5, %f6: !f6,
    %i1: !i1, %i2: !i2, %i3: !i3, %i4: !i4, %i5: !i5, %w2: !w2, %w3: !w3, %w4: !w4) {
  linalg.dot ins(%f1, %f1 : !f1, !f1) outs(%f0 : !f0) -> !f0
  linalg.matvec ins(%f2, %f1 : !f2, !f1) outs(%f1 : !f1) -> !f1
  linalg.vecmat ins(%f1, %f2 : !f1, !f2) outs(%f1 : !f1) -> !f1
  linalg.batch_matvec ins(%f3, %f2 : !f3, !f2) outs(%f2 : !f2) -> !f2
  linalg.batch_vecmat ins(%f2, %f3 : !f2, !f3) outs(%f2 : !f2) -> !f2
  linalg.mmt4d ins(%f4, %f4 : !f4, !f4) outs(%f4 : !f4) -> !f4
  linalg.batch_mmt4d ins(%f5, %f5 : !f5, !f5) outs(%f5 : !f5) -> !f5
  linalg.conv_1d ins(%f1, %f1 : !f1, !f1) outs(%f1 : !f1) -> !f1
  linalg.conv_2d ins(%f2, %f2 : !f2, !f2) outs(%f2 : !f2) -> !f2
  linalg.conv_3d ins(%f3, %f3 : !f3, !f3) outs(%f3 : !f3) -> !f3
  linalg.conv_1d_nwc_wcf {strides = dense<[2]> : tensor<1xi64>, dilations = dense<[5]> : tensor<1xi64>}
    ins(%f3, %f3 : !f3, !f3) outs(%f3 : !f3) -> !f3
  linalg.conv_1d_ncw_fcw {strides = dense<[2]> : tensor<1xi64>, dilations = dense<[5]> : tensor<1xi64>}
    ins(%f3, %f3 : !f3, !f3) outs(%f3 : !f3) -> !f3
  linalg.conv_2d_nhwc_hwcf {strides = dense<[2, 3]> : tensor<2xi64>, dilations = dense<[5, 1]> : tensor<2xi64>}
    ins(%f4, %f4 : !f4, !f4) outs(%f4 : !f4) -> !f4
  linalg.conv_2d_nhwc_fhwc {strides = dense<[2, 3]> : tensor<2xi64>, dilations = dense<[5, 1]> : tensor<2xi64>}
    ins(%f4, %f4 : !f4, !f4) outs(%f4 : !f4) -> !f4
  linalg.conv_2d_nchw_fchw {strides = dense<[2, 3]> : tensor<2xi64>, dilations = dense<[5, 1]> : tensor<2xi64>}
    ins(%f4, %f4 : !f4, !f4) outs(%f4 : !f4) -> !f4
  linalg.conv_2d_ngchw_gfchw {strides = dense<[2, 3]> : tensor<2xi64>, dilations = dense<[5, 1]> : tensor<2xi64>}
    ins(%f5, %f5 : !f5, !f5) outs(%f5 : !f5) -> !f5
  linalg.conv_3d_ndhwc_dhwcf {strides = dense<[2, 3, 4]> : tensor<3xi64>, dilations = dense<[5, 1, 7]> : tensor<3xi64>}
    ins(%f5, %f5 : !f5, !f5) outs(%f5 : !f5) -> !f5
  linalg.conv_3d_ncdhw_fcdhw {strides = dense<[2, 3, 4]> : tensor<3xi64>, dilations = dense<[5, 1, 7]> : tensor<3xi64>}
    ins(%f5, %f5 : !f5, !f5) outs(%f5 : !f5) -> !f5
  linalg.depthwise_conv_1d_nwc_wc {strides = dense<[2]> : tensor<1xi64>, dilations = dense<[5]> : tensor<1xi64>}
    ins(%f3, %f2 : !f3, !f2) outs(%f3 : !f3) -> !f3
  linalg.depthwise_conv_2d_nhwc_hwc {strides = dense<[2, 3]> : tensor<2xi64>, dilations = dense<[5, 1]> : tensor<2xi64>}
    ins(%f4, %f3 : !f4, !f3) outs(%f4 : !f4) -> !f4
  linalg.depthwise_conv_2d_nhwc_hwcm {strides = dense<[2, 3]> : tensor<2xi64>, dilations = dense<[5, 1]> : tensor<2xi64>}
    ins(%f4, %f4 : !f4, !f4) outs(%f5 : !f5) -> !f5
  linalg.depthwise_conv_2d_nchw_chw {strides = dense<[2, 3]> : tensor<2xi64>, dilations = dense<[5, 1]> : tensor<2xi64>}
    ins(%f4, %f3 : !f4, !f3) outs(%f4 : !f4) -> !f4
  linalg.matmul ins(%f2, %f2 : !f2, !f2) outs(%f2 : !f2) -> !f2
  linalg.batch_matmul ins(%f3, %f3 : !f3, !f3) outs(%f3 : !f3) -> !f3
  linalg.batch_reduce_matmul ins(%f3, %f3 : !f3, !f3) outs(%f2 : !f2) -> !f2
  linalg.pooling_nwc_sum {strides = dense<[2]> : tensor<1xi64>, dilations = dense<[5]> : tensor<1xi64>}
    ins(%f3, %f1 : !f3, !f1) outs(%f3 : !f3) -> !f3
  linalg.pooling_nwc_max {strides = dense<[2]> : tensor<1xi64>, dilations = dense<[5]> : tensor<1xi64>}
    ins(%f3, %f1 : !f3, !f1) outs(%f3 : !f3) -> !f3
  linalg.pooling_nwc_min {strides = dense<[2]> : tensor<1xi64>, dilations = dense<[5]> : tensor<1xi64>}
    ins(%f3, %f1 : !f3, !f1) outs(%f3 : !f3) -> !f3
  linalg.pooling_nwc_max_unsigned {strides = dense<[2]> : tensor<1xi64>, dilations = dense<[5]> : tensor<1xi64>}
    ins(%i3, %i1 : !i3, !i1) outs(%w3 : !w3) -> !w3
  linalg.pooling_nwc_min_unsigned {strides = dense<[2]> : tensor<1xi64>, dilations = dense<[5]> : tensor<1xi64>}
    ins(%i3, %i1 : !i3, !i1) outs(%w3 : !w3) -> !w3
  linalg.pooling_ncw_sum {strides = dense<[2]> : tensor<1xi64>, dilations = dense<[5]> : tensor<1xi64>}
    ins(%f3, %f1 : !f3, !f1) outs(%f3 : !f3) -> !f3
  linalg.pooling_ncw_max {strides = dense<[2]> : tensor<1xi64>, dilations = dense<[5]> : tensor<1xi64>}
    ins(%f3, %f1 : !f3, !f1) outs(%f3 : !f3) -> !f3
  linalg.pooling_nhwc_sum {strides = dense<[2, 3]> : tensor<2xi64>, dilations = dense<[5, 1]> : tensor<2xi64>}
    ins(%f4, %f2 : !f4, !f2) outs(%f4 : !f4) -> !f4
  linalg.pooling_nhwc_max {strides = dense<[2, 3]> : tensor<2xi64>, dilations = dense<[5, 1]> : tensor<2xi64>}
    ins(%f4, %f2 : !f4, !f2) outs(%f4 : !f4) -> !f4
  linalg.pooling_nhwc_min {strides = dense<[2, 3]> : tensor<2xi64>, dilations = dense<[5, 1]> : tensor<2xi64>}
    ins(%f4, %f2 : !f4, !f2) outs(%f4 : !f4) -> !f4
  linalg.pooling_nhwc_max_unsigned {strides = dense<[2, 3]> : tensor<2xi64>, dilations = dense<[5, 1]> : tensor<2xi64>}
    ins(%i4, %i2 : !i4, !i2) outs(%w4 : !w4) -> !w4
  linalg.pooling_nhwc_min_unsigned {strides = dense<[2, 3]> : tensor<2xi64>, dilations = dense<[5, 1]> : tensor<2xi64>}
    ins(%i4, %i2 : !i4, !i2) outs(%w4 : !w4) -> !w4
  linalg.pooling_nchw_sum {strides = dense<[2, 3]> : tensor<2xi64>, dilations = dense<[5, 1]> : tensor<2xi64>}
    ins(%f4, %f2 : !f4, !f2) outs(%f4 : !f4) -> !f4
  linalg.pooling_nchw_max {strides = dense<[2, 3]> : tensor<2xi64>, dilations = dense<[5, 1]> : tensor<2xi64>}
    ins(%f4, %f2 : !f4, !f2) outs(%f4 : !f4) -> !f4
  linalg.pooling_ndhwc_sum {strides = dense<[2, 3, 4]> : tensor<3xi64>, dilations = dense<[5, 1, 7]> : tensor<3xi64>}
    ins(%f5, %f3 : !f5, !f3) outs(%f5 : !f5) -> !f5
  linalg.pooling_ndhwc_max {strides = dense<[2, 3, 4]> : tensor<3xi64>, dilations = dense<[5, 1, 7]> : tensor<3xi64>}
    ins(%f5, %f3 : !f5, !f3) outs(%f5 : !f5) -> !f5
  linalg.pooling_ndhwc_min {strides = dense<[2, 3, 4]> : tensor<3xi64>, dilations = dense<[5, 1, 7]> : tensor<3xi64>}
    ins(%f5, %f3 : !f5, !f3) outs(%f5 : !f5) -> !f5
  linalg.add ins(%f2, %f2 : !f2, !f2) outs(%f2 : !f2) -> !f2
  linalg.sub ins(%f2, %f2 : !f2, !f2) outs(%f2 : !f2) -> !f2
  linalg.mul ins(%f2, %f2 : !f2, !f2) outs(%f2 : !f2) -> !f2
  linalg.div ins(%f2, %f2 : !f2, !f2) outs(%f2 : !f2) -> !f2
  linalg.max ins(%f2, %f2 : !f2, !f2) outs(%f2 : !f2) -> !f2
  linalg.min ins(%f2, %f2 : !f2, !f2) outs(%f2 : !f2) -> !f2
  linalg.powf ins(%f2, %f2 : !f2, !f2) outs(%f2 : !f2) -> !f2
  linalg.ceil ins(%f2 : !f2) outs(%f2 : !f2) -> !f2
  linalg.erf ins(%f2 : !f2) outs(%f2 : !f2) -> !f2
  linalg.exp ins(%f2 : !f2) outs(%f2 : !f2) -> !f2
  linalg.floor ins(%f2 : !f2) outs(%f2 : !f2) -> !f2
  linalg.log ins(%f2 : !f2) outs(%f2 : !f2) -> !f2
  linalg.round ins(%f2 : !f2) outs(%f2 : !f2) -> !f2
  linalg.rsqrt ins(%f2 : !f2) outs(%f2 : !f2) -> !f2
  linalg.sqrt ins(%f2 : !f2) outs(%f2 : !f2) -> !f2
  linalg.tanh ins(%f2 : !f2) outs(%f2 : !f2) -> !f2
  linalg.abs ins(%f2 : !f2) outs(%f2 : !f2) -> !f2
  linalg.negf ins(%f2 : !f2) outs(%f2 : !f2) -> !f2
  linalg.div_unsigned ins(%w2, %w2 : !w2, !w2) outs(%w2 : !w2) -> !w2
  linalg.square ins(%f2 : !f2) outs(%f2 : !f2) -> !f2
  linalg.reciprocal ins(%f2 : !f2) outs(%f2 : !f2) -> !f2
  return
}

func.func @variants(%f2: !f2, %f4: !f4, %i2: !i2, %w2: !w2, %b2: !b2, %h: tensor<?x?xf16>,
    %m: memref<4x4xf32>, %s: f64, %n: i32) {
  linalg.matmul ins(%i2, %i2 : !i2, !i2) outs(%w2 : !w2) -> !w2
  linalg.matmul {cast = #linalg.type_fn<cast_unsigned>} ins(%i2, %i2 : !i2, !i2) outs(%f2 : !f2) -> !f2
  linalg.matmul ins(%h, %h : tensor<?x?xf16>, tensor<?x?xf16>) outs(%f2 : !f2) -> !f2
  linalg.matmul ins(%b2, %b2 : !b2, !b2) outs(%b2 : !b2) -> !b2
  linalg.matmul {note} ins(%m, %m : memref<4x4xf32>, memref<4x4xf32>) outs(%m : memref<4x4xf32>)
  linalg.matmul indexing_maps = [#mk, #nk, #mn] ins(%f2, %f2 : !f2, !f2) outs(%f2 : !f2) -> !f2
  linalg.contract indexing_maps = [#mk, #nk, #mn] ins(%f2, %f2 : !f2, !f2) outs(%f2 : !f2) -> !f2
  linalg.conv_2d_nchw_fchw ins(%f4, %f4 : !f4, !f4) outs(%f4 : !f4) -> !f4
  linalg.conv_2d_nhwc_hwcf {strides = dense<2> : vector<2xi64>} ins(%f4, %f4 : !f4, !f4) outs(%f4 : !f4) -> !f4
  linalg.add ins(%w2, %w2 : !w2, !w2) outs(%w2 : !w2) -> !w2
  linalg.div ins(%w2, %w2 : !w2, !w2) outs(%w2 : !w2) -> !w2
  linalg.max ins(%w2, %w2 : !w2, !w2) outs(%w2 : !w2) -> !w2
  linalg.select ins(%b2, %f2, %f2 : !b2, !f2, !f2) outs(%f2 : !f2) -> !f2
  linalg.elementwise kind=#linalg.elementwise_kind<exp> ins(%f2 : !f2) outs(%f2 : !f2) -> !f2
  linalg.elementwise kind=#linalg.elementwise_kind<max_unsigned> {note} ins(%w2, %w2 : !w2, !w2) outs(%w2 : !w2) -> !w2
  linalg.elementwise kind=#linalg.elementwise_kind<min_signed> indexing_maps = [#ij, #ji, #ij] ins(%f2, %f2 : !f2, !f2) outs(%f2 : !f2) -> !f2
  linalg.elementwise kind=#linalg.elementwise_kind<select> ins(%b2, %f2, %f2 : !b2, !f2, !f2) outs(%f2 : !f2) -> !f2
  linalg.fill ins(%n : i32) outs(%w2 : !w2) -> !w2
  linalg.copy ins(%m : memref<4x4xf32>) outs(%m : memref<4x4xf32>)
  linalg.copy ins(%f2 : !f2) outs(%w2 : !w2) -> !w2
  linalg.copy {cast = #linalg.type_fn<cast_unsigned>} ins(%i2 : !i2) outs(%w2 : !w2) -> !w2
  return
}

func.func @more(%f2: !f2, %f3: !f3, %f4: !f4, %f5: !f5, %f6: !f6, %i2: !i2, %i3: !i3, %i4: !i4, %i5: !i5,
    %w2: !w2, %w3: !w3, %w4: !w4, %w5: !w5, %z: i32, %y: i8, %x: f64) {
  linalg.conv_2d_ngchw_fgchw {strides = dense<[2, 3]> : tensor<2xi64>, dilations = dense<[5, 1]> : tensor<2xi64>}
    ins(%f5, %f5 : !f5, !f5) outs(%f5 : !f5) -> !f5
  linalg.conv_2d_nhwgc_gfhwc {strides = dense<[2, 3]> : tensor<2xi64>, dilations = dense<[5, 1]> : tensor<2xi64>}
    ins(%f5, %f5 : !f5, !f5) outs(%f5 : !f5) -> !f5
  linalg.depthwise_conv_1d_ncw_cw {strides = dense<[2]> : tensor<1xi64>, dilations = dense<[5]> : tensor<1xi64>}
    ins(%f3, %f2 : !f3, !f2) outs(%f3 : !f3) -> !f3
  linalg.depthwise_conv_1d_nwc_wcm {strides = dense<[2]> : tensor<1xi64>, dilations = dense<[5]> : tensor<1xi64>}
    ins(%f3, %f3 : !f3, !f3) outs(%f4 : !f4) -> !f4
  linalg.depthwise_conv_3d_ncdhw_cdhw {strides = dense<[2, 3, 4]> : tensor<3xi64>, dilations = dense<[5, 1, 7]> : tensor<3xi64>}
    ins(%f5, %f4 : !f5, !f4) outs(%f5 : !f5) -> !f5
  linalg.depthwise_conv_3d_ndhwc_dhwc {strides = dense<[2, 3, 4]> : tensor<3xi64>, dilations = dense<[5, 1, 7]> : tensor<3xi64>}
    ins(%f5, %f4 : !f5, !f4) outs(%f5 : !f5) -> !f5
  linalg.depthwise_conv_3d_ndhwc_dhwcm {strides = dense<[2, 3, 4]> : tensor<3xi64>, dilations = dense<[5, 1, 7]> : tensor<3xi64>}
    ins(%f5, %f5 : !f5, !f5) outs(%f6 : !f6) -> !f6
  linalg.quantized_matmul ins(%i2, %i2, %z, %y : !i2, !i2, i32, i8) outs(%w2 : !w2) -> !w2
  linalg.quantized_batch_matmul ins(%i3, %i3, %z, %y : !i3, !i3, i32, i8) outs(%w3 : !w3) -> !w3
  linalg.conv_2d_nhwc_hwcf_q {strides = dense<[2, 3]> : tensor<2xi64>, dilations = dense<[5, 1]> : tensor<2xi64>}
    ins(%i4, %i4, %z, %y : !i4, !i4, i32, i8) outs(%w4 : !w4) -> !w4
  linalg.conv_2d_nhwc_fhwc_q {strides = dense<[2, 3]> : tensor<2xi64>, dilations = dense<[5, 1]> : tensor<2xi64>}
    ins(%i4, %i4, %z, %y : !i4, !i4, i32, i8) outs(%w4 : !w4) -> !w4
  linalg.conv_2d_nchw_fchw_q {strides = dense<[2, 3]> : tensor<2xi64>, dilations = dense<[5, 1]> : tensor<2xi64>}
    ins(%i4, %i4, %z, %y : !i4, !i4, i32, i8) outs(%w4 : !w4) -> !w4
  linalg.conv_2d_ngchw_gfchw_q {strides = dense<[2, 3]> : tensor<2xi64>, dilations = dense<[5, 1]> : tensor<2xi64>}
    ins(%i5, %i5, %z, %y : !i5, !i5, i32, i8) outs(%w5 : !w5) -> !w5
  linalg.conv_2d_nhwgc_gfhwc_q {strides = dense<[2, 3]> : tensor<2xi64>, dilations = dense<[5, 1]> : tensor<2xi64>}
    ins(%i5, %i5, %z, %y : !i5, !i5, i32, i8) outs(%w5 : !w5) -> !w5
  linalg.conv_3d_ndhwc_dhwcf_q {strides = dense<[2, 3, 4]> : tensor<3xi64>, dilations = dense<[5, 1, 7]> : tensor<3xi64>}
    ins(%i5, %i5, %z, %y : !i5, !i5, i32, i8) outs(%w5 : !w5) -> !w5
  linalg.depthwise_conv_2d_nhwc_hwc_q {strides = dense<[2, 3]> : tensor<2xi64>, dilations = dense<[5, 1]> : tensor<2xi64>}
    ins(%i4, %i3, %z, %y : !i4, !i3, i32, i8) outs(%w4 : !w4) -> !w4
  linalg.depthwise_conv_2d_nhwc_hwcm_q {strides = dense<[2, 3]> : tensor<2xi64>, dilations = dense<[5, 1]> : tensor<2xi64>}
    ins(%i4, %i4, %z, %y : !i4, !i4, i32, i8) outs(%w5 : !w5) -> !w5
  linalg.fill_rng_2d ins(%x, %x, %z : f64, f64, i32) outs(%f2 : !f2) -> !f2
  return
}
