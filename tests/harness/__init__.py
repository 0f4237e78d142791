"""Starts and stops the simulated share and soakfs, for the tests and the benchmark."""
