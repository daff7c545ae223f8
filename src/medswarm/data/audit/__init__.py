"""Checks of a dataset: unreadable files, duplicates and leaks."""
