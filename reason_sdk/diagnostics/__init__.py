"""Checks of the GPU path that run on the target machine, with no PyTorch."""
