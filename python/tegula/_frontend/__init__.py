"""Rewrites and runs a Python function, so that its statements build a program."""
