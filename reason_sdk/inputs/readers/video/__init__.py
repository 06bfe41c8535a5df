"""Readers for video files, and for video streams inside DICOM."""
