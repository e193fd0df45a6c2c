"""Scores the questions that `volgrid questions` writes. `suite.py` is where to start reading."""
