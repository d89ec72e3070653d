"""Studies: many conditions and seeds, executed as concurrent runs in one directory."""
