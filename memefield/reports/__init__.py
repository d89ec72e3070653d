"""Reports on a run or a study: one HTML page, with its charts and tables as separate files."""
