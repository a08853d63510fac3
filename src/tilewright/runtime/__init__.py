"""Arrays in and out of a program, and the checks that it makes on them."""
