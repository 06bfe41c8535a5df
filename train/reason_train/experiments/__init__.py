"""Series of runs: cross-validation and the paper's ablations."""
