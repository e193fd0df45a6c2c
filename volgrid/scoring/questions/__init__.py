"""Scores the questions that `volgrid questions` writes."""
