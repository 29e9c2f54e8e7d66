"""Finds the Python state that a trace can read, and checks at each call that it is unchanged.

`uses` says what a function's source does with each name. `reads` follows those uses through live
objects, and into the functions that they reach. `checks` turns the reads into one predicate.
"""
