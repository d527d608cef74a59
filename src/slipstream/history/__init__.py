"""Orders the stored results by commit, and finds their change points, causes and alerts."""
