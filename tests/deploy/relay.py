"""Relays frames between a world and relay.mjs, as lines of JSON."""

import json
import sys
from pathlib import Path

import msgpack
import zmq

if __name__ == "__main__":
    ticket = json.loads(Path(sys.argv[1]).read_text())
    socket = zmq.Context().socket(zmq.DEALER)
    socket.curve_serverkey = ticket["server_key"].encode()
    socket.curve_publickey = ticket["public_key"].encode()
    socket.curve_secretkey = ticket["secret_key"].encode()
    socket.connect(ticket["endpoint"])
    for line in sys.stdin:
        frame = json.loads(
            line, object_hook=lambda value: bytes(value["bytes"]) if "bytes" in value else value
        )
        socket.send(msgpack.packb(frame))
        while not (data := socket.recv()):
            pass
        print(
            json.dumps(msgpack.unpackb(data), default=lambda value: {"bytes": list(value)}),
            flush=True,
        )
