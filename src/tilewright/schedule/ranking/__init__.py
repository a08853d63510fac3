"""The ranked search: best-first branch and bound over template loops, tile sizes and orders."""
