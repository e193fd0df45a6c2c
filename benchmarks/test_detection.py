"""Detectors: merging their windows, their training batches, and the time of prediction outside the network."""
