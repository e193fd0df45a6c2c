"""Other people's files: scans, tables and JSON records."""
