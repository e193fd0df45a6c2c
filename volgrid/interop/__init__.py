"""Where volgrid meets other tools."""
