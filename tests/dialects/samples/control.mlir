module @outer attributes {func.tag = "x"} {
  func.func private @declared(f32 {func.a = 1 : i32}, i64) -> (f32 {func.r})
  func.func nested @"not a word"() attributes {no_inline, other = [1, 2.0]} {
    return
  }
  func.func @calls(%a: f32 {func.a}, %n: i64, %c: i1) -> (f32, i64) {
    %0 = call @declared(%a, %n) : (f32, i64) -> f32
    call @"not a word"() {no_inline} : () -> ()
    cf.assert %c, "it must \22hold\22"
    %1:2 = builtin.unrealized_conversion_cast %a : f32 to i16, i16
    %2 = builtin.unrealized_conversion_cast to i8 {tag}
    return %0, %n : f32, i64
  }
  module {
  }
  func.func @loops(%n: index, %k: i32, %x: f32, %c: i1) -> f32 {
    scf.for %i = %n to %n step %n {
      scf.if %c {
        func.call @"not a word"() : () -> ()
      }
      scf.if %c {
      } else {
        func.call @"not a word"() : () -> ()
      } {tag}
    } {tag}
    %0:2 = scf.for %i = %k to %k step %k iter_args(%a = %x, %b = %n) -> (f32, index) : i32 {
      %1 = scf.if %c -> f32 {
        scf.yield %a : f32
      } else {
        scf.yield %x : f32
      }
      scf.yield %1, %b : f32, index
    }
    scf.for unsigned %i = %k to %k step %k : i32 {
    }
    %2 = scf.while (%a = %x) : (f32) -> index {
      scf.condition(%c) %n : index
    } do {
    ^bb0(%b: index):
      scf.yield %x : f32
    } attributes {tag}
    scf.while : () -> () {
      scf.condition(%c)
    } do {
      scf.yield
    }
    return %0#0 : f32
  }
  func.func @indices(%i: index, %n: index) {
    %0 = affine.apply affine_map<(d0)[s0] -> (d0 * 2 + s0 floordiv 3)>(%i)[%n]
    %1 = affine.min affine_map<(d0) -> (d0, 8)>(%i) {tag}
    %2 = affine.max affine_map<()[s0] -> (s0 mod 4, 1)>()[%n]
    return
  }
}
