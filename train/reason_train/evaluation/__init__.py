"""End-to-end evaluation of a run or a model through `Assessor`."""
