"""Makes inputs for a kernel, times it, and compares its results with a reference."""
