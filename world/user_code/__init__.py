"""User code. A settings file contains only names; a command line or a caller binds them to code."""
