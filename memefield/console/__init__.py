"""Terminal output: tables, progress and the summary of a run."""
