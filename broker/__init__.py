"""Messages, their transport, routing and log, and the infrastructure that all packages share."""
