"""Converting a time budget into step counts."""
