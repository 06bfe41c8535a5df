"""The NVIDIA backend. Importing its modules loads neither CUDA nor TensorRT."""
