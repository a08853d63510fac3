sdy.mesh @mesh = <["x"=1, "y"=2]>
func.func @main(%x: tensor<4x2xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {}]>}) -> tensor<4x2xf32> {
  %0 = sdy.sharding_constraint %x <@mesh, [{"x", ?}, {"y"}]> : tensor<4x2xf32>
  sdy.sharding_group %0 group_id=3 : tensor<4x2xf32>
  %1 = sdy.propagation_barrier %0 allowed_direction=BACKWARD : tensor<4x2xf32>
  %2 = sdy.named_computation<"twice">(%1) (%y: tensor<4x2xf32>) {
    %sum = stablehlo.add %y, %y : tensor<4x2xf32>
    sdy.return %sum : tensor<4x2xf32>
  } : (tensor<4x2xf32>) -> tensor<4x2xf32>
  %3 = sdy.manual_computation(%2) in_shardings=[<@mesh, [{"x"}, {}]>] out_shardings=[<@mesh, [{"x"}, {}]>] manual_axes={"x"} (%y: tensor<4x2xf32>) {
    %minus = stablehlo.negate %y : tensor<4x2xf32>
    sdy.return %minus : tensor<4x2xf32>
  } : (tensor<4x2xf32>) -> tensor<4x2xf32>
  %4 = sdy.reshard %3 <@mesh, [{}, {"y"}]> : tensor<4x2xf32>
  return %4 : tensor<4x2xf32>
}
