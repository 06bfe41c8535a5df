"""The stored model: its manifest, files and checksums."""
