"""Scores of boxes: overlap, matching, tracks, V-Score, and why a box failed."""
