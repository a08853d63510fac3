func.func @memrefs(%m: memref<4x?xf32>, %b: memref<64xi8>, %s: memref<2xindex>, %l: memref<?xf32>, %i: index, %x: f32) {
  %0 = memref.view %b[%i][%i] : memref<64xi8> to memref<?x2xf32>
  %1 = memref.reshape %m(%s) : (memref<4x?xf32>, memref<2xindex>) -> memref<?x?xf32>
  %2 = memref.transpose %m (i, j) -> (j, i) : memref<4x?xf32> to memref<?x4xf32, strided<[1, ?]>>
  %3 = memref.rank %m : memref<4x?xf32>
  %4 = memref.assume_alignment %m, 4 : memref<4x?xf32>
  %5 = memref.atomic_rmw addf %x, %m[%i, %i] : (f32, memref<4x?xf32>) -> f32
  %6 = memref.generic_atomic_rmw %l[%i] : memref<?xf32> {
  ^bb0(%old: f32):
    %new = arith.mulf %old, %x : f32
    memref.atomic_yield %new : f32
  }
  %7 = memref.realloc %l(%i) : memref<?xf32> to memref<?xf32>
  %8 = memref.realloc %b {alignment = 16} : memref<64xi8> to memref<8xi8>
  %9 = memref.alloca_scope -> (f32) {
    memref.alloca_scope.return %x : f32
  }
  memref.alloca_scope {
  }
  %10 = memref.memory_space_cast %m : memref<4x?xf32> to memref<4x?xf32, 1>
  memref.prefetch %m[%i, %i], write, locality<1>, data : memref<4x?xf32>
  %11:2 = memref.distinct_objects %m, %b : memref<4x?xf32>, memref<64xi8>
  %12 = memref.extract_aligned_pointer_as_index %m : memref<4x?xf32> -> index
  return
}

func.func @bufferization(%t: tensor<?xf32>, %m: memref<?xf32>, %i: index, %c: i1) {
  %0 = bufferization.alloc_tensor(%i) : tensor<?xf32>
  %1 = bufferization.alloc_tensor() copy(%t) {memory_space = 1 : i64} : tensor<?xf32>
  %2 = bufferization.alloc_tensor() size_hint = %i : tensor<4xf32>
  %3 = bufferization.to_tensor %m restrict writable : memref<?xf32> to tensor<?xf32>
  %4 = bufferization.to_buffer %t read_only : tensor<?xf32> to memref<?xf32, strided<[?], offset: ?>>
  %5 = bufferization.materialize_in_destination %t in %0 : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
  bufferization.materialize_in_destination %t in restrict writable %m : (tensor<?xf32>, memref<?xf32>) -> ()
  %6 = bufferization.clone %m : memref<?xf32> to memref<?xf32>
  bufferization.dealloc_tensor %0 : tensor<?xf32>
  %7 = bufferization.dealloc (%6 : memref<?xf32>) if (%c) retain (%m : memref<?xf32>)
  return
}
