"""The CPU backend. Its modules import OpenVINO."""
