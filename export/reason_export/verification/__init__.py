"""Verification of exported graphs against the trained networks."""
