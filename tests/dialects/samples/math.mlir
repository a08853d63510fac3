func.func @floats(%a: f32, %b: f32, %n: i32, %v: vector<4xf64>) {
  math.absf %a : f32
  math.acos %a : f32
  math.acosh %a : f32
  math.asin %a : f32
  math.asinh %a : f32
  math.atan %a : f32
  math.atanh %a : f32
  math.cbrt %a : f32
  math.ceil %a : f32
  math.cos %a : f32
  math.cosh %a : f32
  math.erf %a : f32
  math.erfc %a : f32
  math.exp %a : f32
  math.exp2 %a : f32
  math.expm1 %a : f32
  math.floor %a : f32
  math.log %a : f32
  math.log10 %a : f32
  math.log1p %a : f32
  math.log2 %a : f32
  math.round %a : f32
  math.roundeven %a : f32
  math.rsqrt %a : f32
  math.sin %a : f32
  math.sinh %a : f32
  math.sqrt %a : f32
  math.tan %a : f32
  math.tanh %a : f32
  math.trunc %a : f32
  math.atan2 %a, %b : f32
  math.copysign %a, %b : f32
  math.powf %a, %b : f32
  math.fma %v, %v, %v fastmath<contract> : vector<4xf64>
  math.fpowi %a, %n : f32, i32
  math.isfinite %a : f32
  math.clampf %a to [%b, %b] fastmath<nnan> : f32
  math.sincos %v : vector<4xf64>
  math.isnormal %a : f32
  math.isinf %v : vector<4xf64>
  math.isnan %a {fastmath = #arith.fastmath<fast>} : f32
  return
}

func.func @integers(%a: i32) {
  math.absi %a : i32
  math.ctlz %a : i32
  math.ctpop %a : i32
  math.cttz %a : i32
  math.ipowi %a, %a : i32
  return
}
