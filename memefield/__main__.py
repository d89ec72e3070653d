"""`python -m memefield` is the `memefield` command."""

from memefield.cli import main

main()
