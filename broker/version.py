"""The versions that peers and stored files are checked against."""

RELEASE = "0.3.0"
PROTOCOL = 1
TICKET_FORMAT = 1  # actors in other languages read it, so it changes only with the protocol
FORMAT = 3  # of every stored file: scenario, summary, tables, log, checkpoint, minds, study
