// One compilation serves every size.
//
//   tilewright run examples/matmul.mlir --input "2x3xf32=1 2 3 4 5 6" --input "3x2xf32=1"
//   tilewright bench examples/matmul.mlir --input 1024x1024xf32 --input 1024x1024xf32

!matrix = tensor<?x?xf32>

func.func @matmul(%lhs: !matrix, %rhs: !matrix) -> !matrix {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %rows = tensor.dim %lhs, %c0 : !matrix
  %columns = tensor.dim %rhs, %c1 : !matrix
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty(%rows, %columns) : !matrix
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : !matrix) -> !matrix
  %product = linalg.matmul ins(%lhs, %rhs : !matrix, !matrix) outs(%zeros : !matrix) -> !matrix
  return %product : !matrix
}
