"""ONNX models as our IR."""
