"""Statistics for comparisons and histories, without any I/O. See docs/statistics.md."""
