"""Reading scans, masks and exam tables. Training uses the same readers."""
