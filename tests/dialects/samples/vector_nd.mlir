func.func @transfers(%m: memref<?x?xf32>, %t: tensor<4x?xf32>, %z: tensor<f32>, %i: index, %x: f32, %v: vector<2x3xf32>, %k: vector<2x3xi1>, %kt: vector<3x2xi1>, %k1: vector<3xi1>, %o: vector<2x3xi32>, %r: vector<3xf32>) {
  %0 = vector.transfer_read %m[%i, %i], %x : memref<?x?xf32>, vector<2x3xf32>
  %1 = vector.transfer_read %t[%i, %i], %x, %kt {in_bounds = [true, false], permutation_map = affine_map<(i, j) -> (j, i)>} : tensor<4x?xf32>, vector<2x3xf32>
  %2 = vector.transfer_read %t[%i, %i], %x, %k1 {in_bounds = [true, false], permutation_map = affine_map<(i, j) -> (0, i)>} : tensor<4x?xf32>, vector<2x3xf32>
  %3 = vector.transfer_read %z[], %x : tensor<f32>, vector<f32>
  vector.transfer_write %v, %m[%i, %i], %k : vector<2x3xf32>, memref<?x?xf32>
  %4 = vector.transfer_write %v, %t[%i, %i] {permutation_map = affine_map<(i, j) -> (j, i)>} : vector<2x3xf32>, tensor<4x?xf32>
  %5 = vector.mask %k { vector.transfer_read %m[%i, %i], %x : memref<?x?xf32>, vector<2x3xf32> } : vector<2x3xi1> -> vector<2x3xf32>
  vector.mask %k { vector.transfer_write %v, %m[%i, %i] : vector<2x3xf32>, memref<?x?xf32> } : vector<2x3xi1>
  %6 = vector.mask %k1 { vector.reduction <add>, %r : vector<3xf32> into f32 } : vector<3xi1> -> f32
  %7 = vector.mask %k, %v { vector.yield %0 : vector<2x3xf32> } : vector<2x3xi1> -> vector<2x3xf32>
  %8 = vector.gather %t[%i, %i] [%o], %k, %v : tensor<4x?xf32>, vector<2x3xi32>, vector<2x3xi1>, vector<2x3xf32> into vector<2x3xf32>
  %9 = vector.scatter %t[%i, %i] [%o], %k, %v : tensor<4x?xf32>, vector<2x3xi32>, vector<2x3xi1>, vector<2x3xf32> -> tensor<4x?xf32>
  %10 = vector.expandload %m[%i, %i], %k1, %r : memref<?x?xf32>, vector<3xi1>, vector<3xf32> into vector<3xf32>
  vector.compressstore %m[%i, %i], %k1, %r : memref<?x?xf32>, vector<3xi1>, vector<3xf32>
  return
}

func.func @arithmetic(%a: vector<2x3xf32>, %b: vector<3x2xf32>, %c: vector<2x2xf32>, %r: vector<3xf32>, %s: vector<2xf32>, %x: f32) {
  %0 = vector.contract {indexing_maps = [affine_map<(i, j, k) -> (i, k)>, affine_map<(i, j, k) -> (k, j)>, affine_map<(i, j, k) -> (i, j)>], iterator_types = ["parallel", "parallel", "reduction"]} %a, %b, %c : vector<2x3xf32>, vector<3x2xf32> into vector<2x2xf32>
  %1 = vector.contract {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>, affine_map<(i) -> ()>], iterator_types = ["reduction"], kind = #vector.kind<maxnumf>} %r, %r, %x {note} : vector<3xf32>, vector<3xf32> into f32
  %2 = vector.outerproduct %s, %r : vector<2xf32>, vector<3xf32>
  %3 = vector.outerproduct %s, %r, %a {kind = #vector.kind<mul>} : vector<2xf32>, vector<3xf32>
  %4 = vector.outerproduct %s, %x, %s : vector<2xf32>, f32
  %5 = vector.multi_reduction <add>, %a, %r [0] : vector<2x3xf32> to vector<3xf32>
  %6 = vector.multi_reduction <minimumf>, %a, %x [0, 1] : vector<2x3xf32> to f32
  %7:2 = vector.scan <add>, %a, %s {inclusive = false, reduction_dim = 1 : i64} : vector<2x3xf32>, vector<2xf32>
  return
}

func.func @shapes(%a: vector<2x4xf32>, %r: vector<2xf32>, %z: vector<f32>) {
  %0 = vector.transpose %a, [1, 0] : vector<2x4xf32> to vector<4x2xf32>
  %1 = vector.shape_cast %a : vector<2x4xf32> to vector<8xf32>
  %2 = vector.bitcast %a : vector<2x4xf32> to vector<2x8xi16>
  %3 = vector.extract_strided_slice %a {offsets = [1, 1], sizes = [1, 2], strides = [1, 1]} : vector<2x4xf32> to vector<1x2xf32>
  %4 = vector.insert_strided_slice %r, %a {offsets = [1, 2], strides = [1]} : vector<2xf32> into vector<2x4xf32>
  %5 = vector.constant_mask [1, 3] : vector<2x4xi1>
  %6 = vector.interleave %a, %a : vector<2x4xf32> -> vector<2x8xf32>
  %7 = vector.interleave %z, %z : vector<f32> -> vector<2xf32>
  %8, %9 = vector.deinterleave %a : vector<2x4xf32> -> vector<2x2xf32>
  %10:2 = vector.to_elements %r : vector<2xf32>
  return
}

func.func @printing(%a: vector<2x4xf32>, %k: i32) {
  vector.print %a : vector<2x4xf32>
  vector.print %k : i32 punctuation <comma>
  vector.print punctuation <open>
  vector.print str "done\n"
  return
}
