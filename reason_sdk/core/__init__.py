"""Value types and geometry that every layer uses."""
