func.func @integers(%a: i32, %b: i32) {
  arith.addi %a, %b : i32
  arith.subi %a, %b : i32
  arith.muli %a, %b : i32
  arith.shli %a, %b : i32
  arith.divsi %a, %b : i32
  arith.divui %a, %b : i32
  arith.shrsi %a, %b : i32
  arith.shrui %a, %b : i32
  arith.ceildivsi %a, %b : i32
  arith.ceildivui %a, %b : i32
  arith.floordivsi %a, %b : i32
  arith.remsi %a, %b : i32
  arith.remui %a, %b : i32
  arith.andi %a, %b : i32
  arith.ori %a, %b : i32
  arith.xori %a, %b : i32
  arith.maxsi %a, %b : i32
  arith.maxui %a, %b : i32
  arith.minsi %a, %b : i32
  arith.minui %a, %b : i32
  arith.addi %a, %b overflow<nsw> : i32
  arith.muli %a, %b overflow<nuw, nsw> {note = "kept"} : i32
  arith.shli %a, %b overflow<none> : i32
  arith.divsi %a, %b exact : i32
  arith.shrui %a, %b exact : i32
  return
}

func.func @floats(%a: vector<4xf32>, %b: vector<4xf32>, %t: tensor<?xbf16>) {
  arith.addf %a, %b : vector<4xf32>
  arith.subf %a, %b : vector<4xf32>
  arith.mulf %a, %b : vector<4xf32>
  arith.divf %a, %b : vector<4xf32>
  arith.remf %a, %b : vector<4xf32>
  arith.maximumf %a, %b : vector<4xf32>
  arith.minimumf %a, %b : vector<4xf32>
  arith.maxnumf %a, %b : vector<4xf32>
  arith.minnumf %a, %b : vector<4xf32>
  arith.negf %t : tensor<?xbf16>
  arith.addf %t, %t fastmath<fast> : tensor<?xbf16>
  arith.mulf %t, %t fastmath<ninf,nnan> : tensor<?xbf16>
  arith.mulf %t, %t fastmath<none, afn> : tensor<?xbf16>
  arith.mulf %t, %t fastmath<reassoc,nnan,ninf,nsz,arcp,contract,afn> : tensor<?xbf16>
  "arith.subf"(%t, %t) <{fastmath = #arith.fastmath<contract, nnan>}> : (tensor<?xbf16>, tensor<?xbf16>) -> tensor<?xbf16>
  return
}

func.func @casts(%i: i32, %f: f32, %x: index, %v: vector<2xi8>) {
  arith.extsi %i : i32 to i64
  arith.extui %v : vector<2xi8> to vector<2xi16>
  arith.trunci %i : i32 to i1
  arith.trunci %i overflow<nsw> : i32 to i8
  arith.extf %f : f32 to f64
  arith.extf %f fastmath<contract> : f32 to f64
  arith.truncf %f : f32 to f8E4M3FN
  arith.truncf %f toward_zero fastmath<fast> : f32 to f16
  arith.sitofp %i : i32 to f32
  arith.uitofp %i : i32 to bf16
  arith.fptosi %f : f32 to i8
  arith.fptoui %f : f32 to i64
  arith.index_cast %x : index to i32
  arith.index_castui %v : vector<2xi8> to vector<2xindex>
  arith.bitcast %f : f32 to i32
  return
}

func.func @choices(%i: index, %f: f32, %v: vector<4xf16>) {
  %0 = arith.cmpi ult, %i, %i : index
  %1 = arith.cmpi "sge", %i, %i : index
  %2 = arith.cmpf une, %f, %f fastmath<nnan> : f32
  %3 = arith.cmpf true, %v, %v : vector<4xf16>
  arith.select %0, %f, %f : f32
  arith.select %1, %v, %v : vector<4xf16>
  arith.select %3, %v, %v : vector<4xi1>, vector<4xf16>
  return
}

func.func @pairs(%a: i32, %v: vector<2xindex>, %t: tensor<?xi8>) {
  arith.addui_extended %a, %a : i32, i1
  arith.addui_extended %t, %t : tensor<?xi8>, tensor<?xi1>
  arith.mulsi_extended %v, %v : vector<2xindex>
  arith.mului_extended %a, %a {tag} : i32
  return
}

func.func @scales(%q: f4E2M1FN, %s: f8E8M0FNU, %v: vector<4xf32>) {
  arith.scaling_extf %q, %s : f4E2M1FN, f8E8M0FNU to f32
  arith.scaling_extf %q, %s fastmath<nnan> : f4E2M1FN, f8E8M0FNU to bf16
  arith.scaling_truncf %v, %v toward_zero : vector<4xf32>, vector<4xf32> to vector<4xf8E5M2>
  return
}

func.func @constants() {
  arith.constant true
  arith.constant 0 : i1
  arith.constant 255 : i8
  arith.constant -1 : index
  arith.constant -1 : index
  arith.constant 7
  arith.constant 170141183460469231731687303715884105727 : i128
  arith.constant 0.1 : f32
  arith.constant 0.1
  arith.constant 0xFF800000 : f32
  arith.constant {tag} -0.0 : bf16
  arith.constant dense<[0.0, -0.0]> : vector<2xf32>
  arith.constant dense<1> : vector<[4]xi32>
  arith.constant dense<[[1, 2], [3, 4]]> : tensor<2x2xindex>
  arith.constant dense<[200, 1]> : tensor<2xui8>
  arith.constant dense_resource<weights> : tensor<2xf32>
  return
}

{-#
  dialect_resources: { builtin: { weights: "0x040000000000803F00000040" } }
#-}
