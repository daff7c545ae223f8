"""The predict and evaluate commands."""
