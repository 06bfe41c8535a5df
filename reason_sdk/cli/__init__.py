"""The `reason` command."""
