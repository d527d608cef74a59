"""Discovers and runs asv benchmarks, by starting probe processes and sending them requests."""
