"""TileLang's host modules and the part of `tvm` that kernels use, for files written for TileLang.

`modules.toml` says what each of those modules holds, and `modules` makes them on demand from the
other files here. `startup` is the directory that `tegula run` puts on Python's path. Its
`.egg-info` file gives TileLang's version, since a wheel cannot hold a second `.dist-info`.
"""
