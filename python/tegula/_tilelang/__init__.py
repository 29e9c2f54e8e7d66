"""TileLang's host modules, for the files that were written for it."""
