"""The parts of steps.py: histories, detectors and scoring."""
