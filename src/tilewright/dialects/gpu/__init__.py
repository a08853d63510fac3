"""The gpu dialect: modules of kernels, the ops inside them, and the ops that launch them."""

from tilewright.dialects.gpu import attributes, device, host, matrices, modules  # noqa: F401
