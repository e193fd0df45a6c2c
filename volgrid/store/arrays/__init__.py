"""Sharded Zarr arrays: how they are written, indexed and read."""
