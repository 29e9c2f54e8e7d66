"""Tegula, under TileLang's name."""

from tegula._tilelang import modules as _modules
from tegula._tilelang.environment import adopt_variables as _adopt_variables

_modules.serve(__name__)
_adopt_variables()
