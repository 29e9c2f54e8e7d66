"""The names of TVM that TileLang's kernels use, as Tegula has them."""

from tegula._tilelang import modules as _modules

_modules.serve(__name__)
