"""The functions on tracks that `volgrid.metrics` offers. They lie in `geometry`, since the store links boxes too."""

from volgrid.geometry.tracking import frame_boxes, frame_ranges, sizes_mm, track, track_boxes

__all__ = ["frame_boxes", "frame_ranges", "sizes_mm", "track", "track_boxes"]
