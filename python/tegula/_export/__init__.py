"""Writes a saved kernel as C that launches it with the CUDA driver alone."""
