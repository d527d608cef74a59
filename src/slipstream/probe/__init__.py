"""Runs inside the measured environment: Python 3.7 or newer, the standard library and asv_runner.

The package is loaded by path as `_slipstream_probe`, so it imports no other Slipstream package.
"""
