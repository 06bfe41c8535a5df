"""Overlays, text summaries and DICOM objects built from an assessment."""
