"""The host's side of a GPU program: native code that calls the device's driver.

Every buffer lives on the device. The host holds sizes, scalars and addresses, and launches kernels.
"""
