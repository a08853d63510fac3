import pytest

from tilewright.dialects import parse
from tilewright.errors import VerifyError
from tilewright.ir import Builder, Rewrites, symbols, verify
from tilewright.ir.attributes import FloatAttr, IntegerAttr, SymbolRef
from tilewright.ir.types import F32, I1, I8, IntegerType
from tilewright.text import print_ir

TEXT = """
func.func @f(%c: i1, %x: i32, %m: memref<i32>) -> i32 {
  %0 = arith.addi %x, %x : i32
  %1 = scf.if %c -> i32 {
    %2 = memref.load %m[] : memref<i32>
    scf.yield %2 : i32
  } else {
    scf.yield %0 : i32
  }
  memref.store %1, %m[] : memref<i32>
  return %0 : i32
}"""


@pytest.fixture
def module():
    return parse(TEXT)


def names(block):
    return [op.name for op in block]


def test_users_follow_every_change(module):
    body = module.body.first.body
    add, branch, store, end = body
    x = body.arguments[1]
    assert x.users == {add: 2}
    assert branch.captures() == [body.arguments[2], add.result]
    add.replace_with([x])
    store.erase()
    branch.erase()
    assert x.users == {end: 1}
    assert not body.arguments[2].users
    assert names(body) == ["func.return"]


def test_effects(module):
    add, branch, store, end = module.body.first.body
    assert [op.is_pure for op in (add, branch, store)] == [True, False, False]
    assert [op.may_write for op in (add, branch, store)] == [False, False, True]
    assert not any(op.is_dead for op in (add, branch, store, end))
    store.erase()
    assert branch.is_dead


def test_a_clone_shares_nothing(module):
    copy = module.clone({})
    assert print_ir(copy, debug_info=True) == print_ir(module, debug_info=True)
    theirs = {value for op in module.walk() for value in op.operands}
    assert not any(value in theirs for op in copy.walk() for value in op.operands)


def test_the_verifier_sees_a_use_moved_above_its_definition(module):
    add, branch, *_ = module.body.first.body
    Builder.before(add).insert(branch)
    with pytest.raises(VerifyError, match="does not dominate") as caught:
        verify(module)
    assert (caught.value.place.line, caught.value.notes[0].place.line) == (8, 3)


def test_rewrites_reach_the_ops_that_rewrites_make(module):
    table = Rewrites()

    @table.on("arith.addi")
    def double(b, op):
        return [b.value("arith.muli", [op["lhs"], b.constant(2, op.result.type)], op.result.type)]

    @table.on("arith.muli")
    def shift(b, op):
        return [b.value("arith.shli", [op["lhs"], b.constant(1, op.result.type)], op.result.type)]

    assert table.apply(module)
    body = module.body.first.body
    assert names(body)[:3] == ["arith.constant", "arith.shli", "scf.if"]
    assert body.first.next.location.place.line == 3
    assert not table.apply(module)


def test_symbols_are_found_through_modules():
    module = parse("module @a { func.func private @f() } arith.constant {b = #my.x<@c>} 1")
    inner, user = module.body
    assert symbols.lookup(user, SymbolRef("a", ("f",))) is inner.body.first
    assert symbols.lookup(user, SymbolRef("a", ("g",))) is None
    assert symbols.lookup(user, SymbolRef("f")) is None
    assert list(symbols.references(module)) == [SymbolRef("c")]


def test_numbers_are_compared_by_their_bits():
    assert FloatAttr.of(0.0, F32) != FloatAttr.of(-0.0, F32)
    assert FloatAttr.of(float("nan"), F32) == FloatAttr.of(float("nan"), F32)
    wrapped = [IntegerAttr.wrapping(255, type).value for type in (I1, I8, IntegerType(8, "u"))]
    assert wrapped == [1, -1, 255]
