"""What users hold: kernels, the decorator that makes them, and the files that store them."""
