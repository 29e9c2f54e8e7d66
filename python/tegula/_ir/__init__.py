"""Builds the `tile` dialect: types, scalars, buffers and scopes. It reads no Python source."""
