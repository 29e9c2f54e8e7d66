"""The parts of tools/compare_tilelang.py."""
