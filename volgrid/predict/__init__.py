"""Runs networks over cases, and saves and loads them. The public names are in `volgrid.data`."""
