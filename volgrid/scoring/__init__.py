"""From answers, boxes or masks to a run: what every suite is built from, and volgrid's own suites."""
