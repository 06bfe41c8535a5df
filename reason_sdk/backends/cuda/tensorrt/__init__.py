"""TensorRT engines: building, caching and execution."""
