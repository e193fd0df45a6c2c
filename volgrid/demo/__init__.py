"""A phantom cohort, and a tour of volgrid on it."""
