"""Checks the arguments of a call and launches its kernels."""
