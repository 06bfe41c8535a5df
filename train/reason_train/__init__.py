"""Training and evaluation."""

import os

import reason_sdk  # noqa: F401  Disables telemetry before any library is imported.

# PyTorch calls mmap for each large CPU tensor. Transparent huge pages avoid most of the page faults.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
