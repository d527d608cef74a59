"""Terminal output and JSON reports."""
