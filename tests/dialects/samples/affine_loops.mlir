func.func @loops(%n: index, %x: f32, %m: memref<?x8xf32>, %v: vector<4xf32>) {
  affine.for %i = 0 to %n {
    affine.for %j = max affine_map<(d0) -> (d0, 1)>(%i) to min affine_map<(d0)[s0] -> (d0 + 4, s0)>(%i)[%n] step 2 {
      %a = affine.load %m[%i + symbol(%n) * 2, %j mod 8] : memref<?x8xf32>
      affine.store %a, %m[%j, %j floordiv 2 - %i] {note} : memref<?x8xf32>
      affine.if affine_set<(d0, d1)[s0] : (d0 - d1 >= 0, s0 - 2 == 0)>(%i, %j)[%n] {
        affine.prefetch %m[%i, %j + 1], read, locality<3>, data : memref<?x8xf32>
      }
    }
  }
  %0 = affine.for %i = -1 to affine_map<()[s0] -> (s0 ceildiv 2)>()[%n] iter_args(%t = %x) -> (f32) {
    %r = affine.if affine_set<(i) : (i <= 3)>(%i) -> f32 {
      affine.yield %t : f32
    } else {
      affine.yield %x : f32
    }
    affine.yield %r : f32
  } {note}
  affine.parallel (%i, %j) = (0, 0) to (symbol(%n), 8) {
    affine.store %x, %m[%i, %j] : memref<?x8xf32>
  }
  %1:2 = affine.parallel (%i, %j) = (max(0, %n - 4), 1) to (min(symbol(%n), 9, %n * 2), 8) step (2, 1) reduce ("addf", "muli") -> (f32, i32) {
    %k = arith.index_cast %i : index to i32
    affine.yield %x, %k : f32, i32
  }
  %2 = affine.vector_load %m[0, 4] : memref<?x8xf32>, vector<4xf32>
  affine.vector_store %v, %m[1, symbol(%n)] : memref<?x8xf32>, vector<4xf32>
  return
}
