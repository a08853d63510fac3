memref.global "private" constant @table : memref<2xf32> = dense<[1.0, 2.0]> {alignment = 64 : i64}
memref.global @scratch : memref<4xi8> = uninitialized
memref.global "private" @elsewhere : memref<i32>

func.func @access(%m: memref<?x4xf32>, %i: index, %x: f32) {
  %0 = memref.alloc(%i) {alignment = 64 : i64} : memref<?x4xf32>
  %1 = memref.alloca() : memref<f32, 3>
  %2 = memref.alloc()[%i] : memref<4xf32, strided<[1], offset: ?>>
  memref.load %m[%i, %i] : memref<?x4xf32>
  memref.load %1[] {nontemporal = true} : memref<f32, 3>
  memref.load %1[] {alignment = 4} : memref<f32, 3>
  memref.store %x, %m[%i, %i] : memref<?x4xf32>
  memref.dim %m, %i : memref<?x4xf32>
  memref.copy %m, %0 : memref<?x4xf32> to memref<?x4xf32>
  memref.dealloc %0 : memref<?x4xf32>
  memref.get_global @table : memref<2xf32>
  return
}

func.func @views(%m: memref<?x4xf32>, %s: memref<f32>, %i: index) {
  memref.cast %m : memref<?x4xf32> to memref<2x?xf32, strided<[?, 1], offset: ?>>
  memref.cast %m : memref<?x4xf32> to memref<*xf32>
  memref.subview %m[%i, 1] [2, 2] [1, 2] : memref<?x4xf32> to memref<2x2xf32, strided<[4, 2], offset: ?>>
  memref.subview %m[1, 0] [1, 4] [1, 1] : memref<?x4xf32> to memref<4xf32, strided<[1], offset: 4>>
  memref.expand_shape %m [[0], [1, 2]] output_shape [%i, 2, 2] : memref<?x4xf32> into memref<?x2x2xf32>
  memref.collapse_shape %m [[0, 1]] : memref<?x4xf32> into memref<?xf32>
  memref.reinterpret_cast %m to offset: [%i], sizes: [2, %i], strides: [%i, 1]
    : memref<?x4xf32> to memref<2x?xf32, strided<[?, 1], offset: ?>>
  %0:6 = memref.extract_strided_metadata %m : memref<?x4xf32> -> memref<f32>, index, index, index, index, index
  memref.dim %m, %0#3 : memref<?x4xf32>
  %1:2 = memref.extract_strided_metadata %s : memref<f32> -> memref<f32>, index
  return
}
