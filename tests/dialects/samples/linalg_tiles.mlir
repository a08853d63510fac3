func.func @packing(%t: tensor<7x8xf32>, %p: tensor<4x2x2x4xf32>, %d: tensor<?x?xf32>,
    %q: tensor<?x?x?xf32>, %n: index, %x: f32) {
  linalg.pack %t padding_value(%x : f32) outer_dims_perm = [1, 0] inner_dims_pos = [1, 0]
    inner_tiles = [2, 4] into %p : tensor<7x8xf32> -> tensor<4x2x2x4xf32>
  linalg.pack %d inner_dims_pos = [0] inner_tiles = [%n] into %q {tag} : tensor<?x?xf32> -> tensor<?x?x?xf32>
  linalg.unpack %p outer_dims_perm = [1, 0] inner_dims_pos = [1, 0] inner_tiles = [2, 4] into %t
    : tensor<4x2x2x4xf32> -> tensor<7x8xf32>
  linalg.unpack %q inner_dims_pos = [1] inner_tiles = [%n] into %d : tensor<?x?x?xf32> -> tensor<?x?xf32>
  return
}

func.func @winograd(%f: tensor<2x3x3x5xf32>, %g: tensor<6x6x5x2xf32>, %i: tensor<1x10x6x5xf32>,
    %t: tensor<6x6x2x1x1x5xf32>, %o: tensor<1x8x4x5xf32>) {
  linalg.winograd_filter_transform fmr(F_4_3) ins(%f : tensor<2x3x3x5xf32>)
    outs(%g : tensor<6x6x5x2xf32>) -> tensor<6x6x5x2xf32>
  linalg.winograd_input_transform fmr(F_4_3) ins(%i : tensor<1x10x6x5xf32>)
    outs(%t : tensor<6x6x2x1x1x5xf32>) -> tensor<6x6x2x1x1x5xf32>
  linalg.winograd_output_transform {tag} fmr(F_4_3) ins(%t : tensor<6x6x2x1x1x5xf32>)
    outs(%o : tensor<1x8x4x5xf32>) -> tensor<1x8x4x5xf32>
  return
}
