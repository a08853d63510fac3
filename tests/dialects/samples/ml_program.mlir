ml_program.global private mutable @count(dense<2> : tensor<2xi32>) : tensor<?xi32>
ml_program.global public mutable @total : f32 {tag}
ml_program.global private @weights(dense<[1.0, 2.0]> : tensor<2xf32>) : tensor<2xf32>

func.func @step(%x: f32) -> (tensor<?xi32>, tensor<2xf32>) {
  %0 = ml_program.global_load @count : tensor<?xi32>
  %1 = ml_program.global_load_const @weights : tensor<2xf32>
  ml_program.global_store @total = %x : f32
  return %0, %1 : tensor<?xi32>, tensor<2xf32>
}
