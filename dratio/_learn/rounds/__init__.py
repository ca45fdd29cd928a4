"""The learner for long tables: rules and a network, fitted in rounds over random parts."""
