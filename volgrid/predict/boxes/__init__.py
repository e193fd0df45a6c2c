"""What becomes of a detector's windows: their merged boxes, where those go, and their thresholds."""
