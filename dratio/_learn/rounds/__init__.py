"""Rules and a network, fitted in rounds: within a fold, or over all the parts of a long table."""
