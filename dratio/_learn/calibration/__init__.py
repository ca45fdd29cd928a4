"""Moving a ratio as little as possible, to meet means, margins and bounds."""
