"""Model architectures and their specs."""
