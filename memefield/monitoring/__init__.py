"""Live views of running runs, read from the files that they write."""
