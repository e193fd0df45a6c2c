"""Where a scan's lesions lie, as tight boxes on slices: for datasets, questions, exports and scores alike."""
