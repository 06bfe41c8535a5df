"""Exam validation, splitting, tensors and augmentation."""
