"""Runs a model over cases. The public names are in `volgrid.data`, and `run.predict` is where to start reading.

cases (a store's sessions, or files) → windows → the model → a collector → a writer (the store, or files)
"""
