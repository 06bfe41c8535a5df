"""From scans to per-view results, and validation of a pair of views."""
