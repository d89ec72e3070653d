"""Message kinds, row keys and the fragmentation of large frames."""
