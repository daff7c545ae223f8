"""Public and synthetic datasets."""
