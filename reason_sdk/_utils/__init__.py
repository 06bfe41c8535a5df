"""Infrastructure with no knowledge of ultrasound."""
