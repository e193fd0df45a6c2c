"""What the report, the review page and the viewer share: the look, the frame viewer and the server."""
