"""The optimization loop and its supporting components."""
