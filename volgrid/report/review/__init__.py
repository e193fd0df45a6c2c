"""The page of `volgrid review`, on which people give verdicts. See docs/runs.md.

The page starts on the items that the judge found ambiguous or left ungraded, or else on the first without a verdict.
For a run of masks it starts on the lowest score, its Show menu has "each label's worst", and its links to the viewer
work without `volgrid view`.

The browser keeps unsaved verdicts for one port, so the command takes the run's last port again. A run can have one
review server at a time.
"""
