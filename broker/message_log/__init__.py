"""The MCAP log of all messages: its writer and reader."""
