"""int8 quantization."""
