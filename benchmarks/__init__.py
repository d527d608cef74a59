"""Plain asv suites for slipkernels."""
