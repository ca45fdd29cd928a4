"""The recommended method: several learners, stacked by their out-of-fold log ratios."""
