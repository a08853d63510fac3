"""The values of a program's parameters, from safetensors files and from the caller's arrays."""
