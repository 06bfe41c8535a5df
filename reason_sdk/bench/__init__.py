"""Latency and memory benchmarks."""
