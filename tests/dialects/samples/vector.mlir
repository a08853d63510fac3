!v = vector<4xf32>

func.func @memory(%m: memref<?x?xf32>, %i: index, %v: !v, %mask: vector<4xi1>, %at: vector<4xi32>) {
  vector.load %m[%i, %i] : memref<?x?xf32>, !v
  vector.load %m[%i, %i] {alignment = 16, nontemporal = true} : memref<?x?xf32>, !v
  vector.store %v, %m[%i, %i] : memref<?x?xf32>, !v
  vector.maskedload %m[%i, %i], %mask, %v : memref<?x?xf32>, vector<4xi1>, !v into !v
  vector.maskedstore %m[%i, %i], %mask, %v : memref<?x?xf32>, vector<4xi1>, !v
  vector.gather %m[%i, %i] [%at], %mask, %v : memref<?x?xf32>, vector<4xi32>, vector<4xi1>, !v into !v
  vector.scatter %m[%i, %i] [%at], %mask, %v : memref<?x?xf32>, vector<4xi32>, vector<4xi1>, !v
  return
}

func.func @registers(%x: f32, %i: index, %v: !v, %w: vector<2x4xf32>) {
  vector.broadcast %x : f32 to !v
  vector.broadcast %v : !v to vector<2x4xf32>
  vector.extract %v[3] : f32 from !v
  vector.extract %w[%i] : !v from vector<2x4xf32>
  vector.insert %x, %w[1, %i] : f32 into vector<2x4xf32>
  vector.from_elements %x, %x : vector<2xf32>
  vector.fma %v, %v, %v : !v
  vector.reduction <add>, %v : !v into f32
  vector.reduction <maximumf>, %v, %x fastmath<nnan> : !v into f32
  vector.shuffle %v, %v [0, 7, -1] : !v, !v
  vector.step : vector<4xindex>
  vector.create_mask %i : vector<4xi1>
  return
}
