"""Clinical decisions: abstention, grading, resting frames and volume."""
