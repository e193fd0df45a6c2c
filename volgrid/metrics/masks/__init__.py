"""Scores of masks: overlap, surfaces, lesions, and their change between visits."""
