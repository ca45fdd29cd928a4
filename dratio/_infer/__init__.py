"""From weights to estimates, effects and their intervals."""
