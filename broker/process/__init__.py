"""What every process needs: its command line, event log, signals and scheduling."""
