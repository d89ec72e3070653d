"""`memefield bench`: measures each interface and its peer libraries on the same machine."""
