"""The steps of the GitHub workflows."""
