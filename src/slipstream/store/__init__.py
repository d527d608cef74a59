"""Reads, merges and writes asv's result files and their details files. See docs/files.md."""
