"""Conversion from PyTorch to ONNX."""
