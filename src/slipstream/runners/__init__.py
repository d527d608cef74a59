"""Adapters that run the benchmarks of a suite, with one package for each framework."""
