"""The page of `volgrid review`, on which people give verdicts. See docs/review.md."""
