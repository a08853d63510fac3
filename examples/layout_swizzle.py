"""Find out why a matmul's A operand conflicts in shared memory, fix it, and look at the result.

python examples/layout_swizzle.py              opens a browser
python examples/layout_swizzle.py page.html    writes a page, or a drawing for an .svg name
"""

import sys

from tilewright import layout, visualize_layouts

shape = [32, 64]
copy = layout.blocked([1, 8], [4, 8], [2, 1], shape=shape)
operand = layout.mma("a", shape, warps=[2, 1])

print("copy from global memory:", layout.coalescing(copy, bits=16))
print("read from row-major shared memory:", layout.bank_conflicts(operand, bits=16))

swizzle = layout.best_swizzle(copy, operand, bits=16, classic=True)
print("with", swizzle)

visualize_layouts(
    {"Operand A": operand, "Copy": copy, "Swizzled memory": swizzle.layout},
    output=sys.argv[1] if len(sys.argv) > 1 else None,
)
