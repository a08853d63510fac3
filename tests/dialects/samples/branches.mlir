func.func @branches(%c: i1, %k: i32, %x: f32, %t: tensor<4xf32>) -> f32 {
  cf.cond_br %c, ^loop(%x, %t : f32, tensor<4xf32>), ^choose
^loop(%a: f32, %u: tensor<4xf32>):
  cf.cond_br %c weights([3, 1]), ^choose, ^done(%a : f32) {note}
^choose:
  cf.switch %k : i32, [
    default: ^done(%x : f32),
    -2: ^last,
    7: ^loop(%x, %t : f32, tensor<4xf32>)
  ]
^last:
  cf.switch %k : i32, [
    default: ^again
  ]
^again:
  cf.cond_br %c, ^never, ^other
^never:
  ub.unreachable
^other:
  %p = ub.poison : f32
  cf.br ^done(%p : f32)
^done(%r: f32):
  return %r : f32
}

func.func @regions(%i: index, %c: i1, %x: f32) {
  %0 = scf.execute_region -> f32 {
    cf.cond_br %c, ^a, ^b
  ^a:
    scf.yield %x : f32
  ^b:
    %n = arith.negf %x : f32
    scf.yield %n : f32
  }
  scf.execute_region no_inline {
    scf.yield
  }
  %1:2 = scf.index_switch %i -> f32, i1
  case 2 {
    scf.yield %x, %c : f32, i1
  }
  case 0 {
    scf.yield %0, %c : f32, i1
  }
  default {
    scf.yield %x, %c : f32, i1
  }
  scf.index_switch %i {note}
  case 1 {
    scf.yield
  }
  default {
  }
  return
}

func.func @parallel(%n: index, %x: f32, %t: tensor<8x?xf32>, %m: memref<?xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %0 = scf.forall (%i, %j) in (2, %n) shared_outs(%o = %t) -> (tensor<8x?xf32>) {
    %s = tensor.extract_slice %o[%i, %j] [4, 1] [1, 1] : tensor<8x?xf32> to tensor<4xf32>
    scf.forall.in_parallel {
      tensor.parallel_insert_slice %s into %o[%i, %j] [4, 1] [1, 1] : tensor<4xf32> into tensor<8x?xf32>
    }
  }
  scf.forall (%i) = (%c1) to (%n) step (2) {
    memref.store %x, %m[%i] : memref<?xf32>
  } {note}
  scf.parallel (%i, %j) = (%c0, %c0) to (%n, %n) step (%c1, %c1) {
    memref.store %x, %m[%i] : memref<?xf32>
  }
  %1:2 = scf.parallel (%i) = (%c0) to (%n) step (%c1) init (%x, %c0) -> (f32, index) {
    scf.reduce(%x, %i : f32, index) {
    ^bb0(%a: f32, %b: f32):
      %s = arith.addf %a, %b : f32
      scf.reduce.return %s : f32
    }, {
    ^bb0(%a: index, %b: index):
      %s = arith.maxsi %a, %b : index
      scf.reduce.return %s : index
    }
  }
  return
}

func.func @indices(%a: index, %b: index, %k: i32) {
  %0 = index.constant -3
  %1 = index.bool.constant true
  %2 = index.sizeof
  %3 = index.cmp ule(%a, %b)
  %4 = index.casts %k : i32 to index
  %5 = index.castu %a : index to i8
  %6 = ub.poison : vector<2xi8>
  %add = index.add %a, %b
  %sub = index.sub %a, %b
  %mul = index.mul %a, %b
  %divs = index.divs %a, %b
  %divu = index.divu %a, %b
  %ceildivs = index.ceildivs %a, %b
  %ceildivu = index.ceildivu %a, %b
  %floordivs = index.floordivs %a, %b
  %rems = index.rems %a, %b
  %remu = index.remu %a, %b
  %maxs = index.maxs %a, %b
  %maxu = index.maxu %a, %b
  %mins = index.mins %a, %b
  %minu = index.minu %a, %b
  %shl = index.shl %a, %b
  %shrs = index.shrs %a, %b
  %shru = index.shru %a, %b
  %and = index.and %a, %b
  %or = index.or %a, %b
  %xor = index.xor %a, %b
  return
}
