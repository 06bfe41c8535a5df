"""Scan-area detection, resampling and Doppler detection."""
