"""General-purpose helpers: files, locks, processes, hashing and text."""
