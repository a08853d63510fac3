"""What the targets share: buffers, loop emission, vector maths and translation to LLVM IR."""
