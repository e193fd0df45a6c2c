"""The page of `volgrid view`. See docs/viewer.md."""
