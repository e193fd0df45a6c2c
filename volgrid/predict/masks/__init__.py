"""From the scores of windows to a mask on the scan's own voxels."""
