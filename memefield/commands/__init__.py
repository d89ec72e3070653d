"""One module per `memefield` command. Slow imports are deferred until the command runs."""
