"""Building samples from directory layouts and label tables."""
