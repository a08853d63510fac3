// Types, attributes, locations and the ops of unknown dialects.
#map = affine_map<(i, j)[n] -> (j, i + n)>
#set = affine_set<(d0) : (d0 - 1 >= 0)>
!pair = tuple<i1, f64>
#caller = loc("model.py":7:3)

"my.types"() {
  numbers = [i1, si8, ui64, i7, index, bf16, f8E5M2, f4E2M1FN, none, complex<f32>],
  unusual = [i0, i1000],
  shaped = [tensor<0x?x3xi8>, tensor<*xf32>, tensor<4xf32, "encoded">, tensor<2xvector<4xf32>>,
            vector<2x[4]xi1>, vector<f32>, memref<*xf32, 2>, memref<2x2xf32, #map, "shared">,
            memref<2xf32, affine_map<(d0) -> (d0)>, 0>, memref<?xf32, strided<[-1], offset: 9>>],
  others = [!pair, tuple<>, () -> (), (i1) -> ((i1) -> i1), !my.type<a, "b>", [c]>, !my<"x">, !my.plain]
} : () -> ()

"my.attributes"() {
  integers = [0, -9223372036854775808, 1 : i8, 0xFF : ui8, 5 : index, true, 1 : ui1, -1 : si1],
  floats = [1.0, 1.0e-10 : f32, 3.14159265358979, 1.0e30 : f32, 65504.0 : f16, 0x7FC00000 : f32,
            0x7FF0000000000000 : f64, 123456789.0 : f32, 0.333333343 : f32, 1.0e-45 : f32],
  "odd key" = "tab\t quote\" \\ \E2\82\AC", flag, typed = "s" : i8,
  symbols = [@a, @a::@"b c"], nested = {b = {}, a = [[], [unit]]},
  arrays = [array<i64>, array<i1: true, false>, array<i8: -1>, array<f32: 1.5, 0x7F800000, -0.0>],
  maps = [#map, affine_map<() -> ()>, affine_map<(d0) -> (d0 mod 4, -d0, 3 - d0 * 2)>], set = #set,
  theirs = [#my.thing<1, [a]>, #my<whole "text">, #my.bare, #my.typed<1> : i32]
} : () -> ()

"my.dense"() {
  a = dense<> : tensor<0xf32>, b = dense<[[], []]> : tensor<2x0xi8>, c = dense<[true, false]> : tensor<2xi1>,
  d = dense<"0x0000803F00000040"> : tensor<2xf32>, e = dense<0xFF800000> : tensor<2x2xf32>,
  f = dense<[(1.0, 2.0), (3.0, -0.0)]> : tensor<2xcomplex<f32>>, g = dense<[7, -8, 15]> : tensor<3xi4>,
  h = dense<[1, 1]> : vector<2xi64>, i = dense<[0.1, 0x7C00]> : tensor<2xf16>, j = dense<"0x05"> : tensor<4xi1>,
  k = dense<[18446744073709551615, 0]> : tensor<2xui64>, l = dense<[1, 0]> : tensor<2xui1>,
  m = sparse<[[0, 1]], 2.500000e+00> : tensor<2x2xf32>
} : () -> ()

%0:2 = "my.regions"() <{own = 1 : i32}> ({
^entry(%a: i32 loc("argument"), %b: f32):
  "my.branch"(%a)[^second, ^third] : (i32) -> () loc(callsite("f"("lib.py":1:1) at #caller))
^second:
  "my.branch"(%late)[^second] : (i8) -> () loc(fused<"why">["a.py":1:2 to 3:4, "a.py":5:6 to :9])
^third(%c: i1):
  "my.end"() : () -> () loc(#later)
^unreached:
  "my.end"(%0#1) : (f32) -> () loc(unknown)
}, {
}, {
^empty:
}) : () -> (i32, f32)
%late = "my.value"() : () -> i8 loc(fused["x", "y"])

#later = loc("name"("model.py":12:1))
