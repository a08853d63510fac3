#id = affine_map<(i, j) -> (i, j)>
#row = affine_map<(i, j) -> (i)>
#traits = {indexing_maps = [#id, #id], iterator_types = ["parallel", "parallel"], doc = "copy"}

func.func @generic(%a: tensor<?x8xf32>, %r: tensor<?xf32>, %i: tensor<?xindex>, %s: f32,
    %m: memref<4x4xf32>) {
  %0:2 = linalg.generic {
      indexing_maps = [#id, affine_map<(i, j) -> ()>, #row, #row],
      iterator_types = ["parallel", "reduction"]}
      ins(%a, %s : tensor<?x8xf32>, f32) outs(%r, %i : tensor<?xf32>, tensor<?xindex>) {
  ^bb0(%x: f32, %y: f32, %best: f32, %where: index):
    %j = linalg.index 1 : index
    linalg.yield %x, %j : f32, index
  } -> (tensor<?xf32>, tensor<?xindex>)
  linalg.generic #traits ins(%m : memref<4x4xf32>) outs(%m : memref<4x4xf32>) attrs = {tag = 1} {
  ^bb0(%x: f32, %y: f32):
    linalg.yield %x : f32
  }
  %1 = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
      outs(%r : tensor<?xf32>) {
  ^bb0(%x: f32):
    linalg.yield %s : f32
  } -> tensor<?xf32>
  return
}

func.func @by_attributes(%a: tensor<2x3x4xf32>, %t: tensor<4x2x3xf32>, %r: tensor<3xf32>,
    %m: memref<4x4xf32>) {
  linalg.transpose ins(%a : tensor<2x3x4xf32>) outs(%t : tensor<4x2x3xf32>) permutation = [2, 0, 1]
  linalg.transpose ins(%m : memref<4x4xf32>) outs(%m : memref<4x4xf32>) permutation = [1, 0] {tag}
  linalg.broadcast ins(%r : tensor<3xf32>) outs(%a : tensor<2x3x4xf32>) dimensions = [0, 2]
  linalg.map { arith.addf } ins(%r, %r : tensor<3xf32>, tensor<3xf32>) outs(%r : tensor<3xf32>)
  linalg.map { arith.mulf {fastmath = #arith.fastmath<fast>} } ins(%r, %r : tensor<3xf32>, tensor<3xf32>) outs(%r : tensor<3xf32>)
  linalg.map ins(%r : tensor<3xf32>) outs(%r : tensor<3xf32>) (%x: f32, %o: f32) {
    %y = arith.mulf %x, %x : f32
    linalg.yield %y : f32
  }
  linalg.reduce { arith.addf } ins(%a : tensor<2x3x4xf32>) outs(%r : tensor<3xf32>) dimensions = [0, 2]
  linalg.reduce ins(%a : tensor<2x3x4xf32>) outs(%r : tensor<3xf32>) dimensions = [0, 2]
    (%x: f32, %sum: f32) {
      %y = arith.subf %x, %sum : f32
      linalg.yield %y : f32
    }
  %0:2 = linalg.reduce ins(%a, %a : tensor<2x3x4xf32>, tensor<2x3x4xf32>)
      outs(%r, %r : tensor<3xf32>, tensor<3xf32>) dimensions = [0, 2]
    (%x: f32, %y: f32, %p: f32, %q: f32) {
      linalg.yield %x, %q : f32, f32
    }
  linalg.softmax dimension(2) ins(%a : tensor<2x3x4xf32>) outs(%a : tensor<2x3x4xf32>) -> tensor<2x3x4xf32>
  linalg.softmax dimension(0) ins(%m : memref<4x4xf32>) outs(%m : memref<4x4xf32>)
  return
}
