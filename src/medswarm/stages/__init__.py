"""One function per rule, which reads its input files and writes its output files."""
