"""The back end of `torch.compile`: passes that hand parts of Inductor's graphs to tile programs."""
