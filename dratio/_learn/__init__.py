"""From a problem to its weights: the stack of learners, and the calibration."""
