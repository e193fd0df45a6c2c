"""Finding boxes in UTF-8 text, in one pass and without a Python object per box."""
