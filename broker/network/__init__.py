"""ZeroMQ sockets, and the addresses, keys and ticket that connect them."""
