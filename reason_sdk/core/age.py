"""Age limits, shared by `Patient` and the model's manifest, which must import without NumPy."""

ADULT_AGE_YEARS = 18
AGE_RANGE_YEARS = (0, 125)
