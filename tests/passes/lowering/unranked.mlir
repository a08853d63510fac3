func.func private @printMemrefF32(memref<*xf32>)
func.func private @printMemrefI32(tensor<*xi32>)

func.func private @describe(%u: memref<*xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %rank = memref.rank %u : memref<*xf32>
  vector.print %rank : index
  scf.for %axis = %c0 to %rank step %c1 {
    %size = memref.dim %u, %axis : memref<*xf32>
    vector.print %size : index
  }
  %is_row = arith.cmpi eq, %rank, %c1 : index
  scf.if %is_row {
    %row = memref.cast %u : memref<*xf32> to memref<?xf32, strided<[?], offset: ?>>
    %x = memref.load %row[%c1] : memref<?xf32, strided<[?], offset: ?>>
    vector.print %x : f32
  }
  return
}

func.func private @after(%n: index, %a: memref<*xf32>, %b: memref<*xf32>) -> memref<*xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %done = arith.cmpi eq, %n, %c0 : index
  cf.cond_br %done, ^end(%a : memref<*xf32>), ^swap
^swap:
  %m = arith.subi %n, %c1 : index
  %r = call @after(%m, %b, %a) : (index, memref<*xf32>, memref<*xf32>) -> memref<*xf32>
  cf.br ^end(%r : memref<*xf32>)
^end(%result: memref<*xf32>):
  return %result : memref<*xf32>
}

memref.global "private" @data : memref<2x3xf32> = dense<[[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]>
memref.global "private" @one : memref<f32> = dense<7.0>
memref.global "private" constant @shape : memref<3xindex> = dense<[3, 1, 2]>

func.func @main() {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %data = memref.get_global @data : memref<2x3xf32>
  %one = memref.get_global @one : memref<f32>
  %column = memref.subview %data[0, 1] [2, 1] [1, 1]
    : memref<2x3xf32> to memref<2xf32, strided<[3], offset: 1>>
  %flat = memref.collapse_shape %data [[0, 1]] : memref<2x3xf32> into memref<6xf32>
  %u0 = memref.cast %one : memref<f32> to memref<*xf32>
  %u1 = memref.cast %column : memref<2xf32, strided<[3], offset: 1>> to memref<*xf32>
  %u2 = memref.cast %data : memref<2x3xf32> to memref<*xf32>
  %u6 = memref.cast %flat : memref<6xf32> to memref<*xf32>
  call @describe(%u0) : (memref<*xf32>) -> ()
  call @describe(%u1) : (memref<*xf32>) -> ()
  call @describe(%u2) : (memref<*xf32>) -> ()

  %swapped = call @after(%c3, %u6, %u1) : (index, memref<*xf32>, memref<*xf32>) -> memref<*xf32>
  call @printMemrefF32(%swapped) : (memref<*xf32>) -> ()
  %pair:2 = scf.for %i = %c0 to %c3 step %c1 iter_args(%a = %u1, %b = %u6)
      -> (memref<*xf32>, memref<*xf32>) {
    scf.yield %b, %a : memref<*xf32>, memref<*xf32>
  }
  call @printMemrefF32(%pair#0) : (memref<*xf32>) -> ()

  %shape = memref.get_global @shape : memref<3xindex>
  %open = memref.cast %shape : memref<3xindex> to memref<?xindex>
  %reshaped = memref.reshape %u2(%open) : (memref<*xf32>, memref<?xindex>) -> memref<*xf32>
  call @printMemrefF32(%reshaped) : (memref<*xf32>) -> ()
  %turned = memref.reinterpret_cast %u2 to offset: [0], sizes: [3, 2], strides: [1, 3]
    : memref<*xf32> to memref<3x2xf32, strided<[1, 3]>>
  %copy = memref.alloc() : memref<3x2xf32>
  %from = memref.cast %turned : memref<3x2xf32, strided<[1, 3]>> to memref<*xf32>
  %to = memref.cast %copy : memref<3x2xf32> to memref<*xf32>
  memref.copy %from, %to : memref<*xf32> to memref<*xf32>
  call @printMemrefF32(%to) : (memref<*xf32>) -> ()

  %t = arith.constant dense<[[1.5], [2.5]]> : tensor<2x1xf32>
  %any = tensor.cast %t : tensor<2x1xf32> to tensor<*xf32>
  %buffer = bufferization.to_buffer %any : tensor<*xf32> to memref<*xf32>
  call @printMemrefF32(%buffer) : (memref<*xf32>) -> ()
  %rank = tensor.rank %any : tensor<*xf32>
  %size = tensor.dim %any, %c0 : tensor<*xf32>
  vector.print %rank : index
  vector.print %size : index
  %ints = arith.constant dense<[1, 2, 3]> : tensor<3xi32>
  %shown = tensor.cast %ints : tensor<3xi32> to tensor<*xi32>
  call @printMemrefI32(%shown) : (tensor<*xi32>) -> ()
  return
}
