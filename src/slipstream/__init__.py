"""A performance-regression tracker for GPU code, built on airspeed velocity."""

__version__ = "0.1.0"
