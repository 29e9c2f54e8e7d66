"""The parts of tools/compare_builds.py."""
