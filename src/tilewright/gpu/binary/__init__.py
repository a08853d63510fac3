"""From a `gpu.module` to the objects of a `gpu.binary`, for NVIDIA and AMD."""
