"""The vendors' drivers, and torch's current device and stream."""
