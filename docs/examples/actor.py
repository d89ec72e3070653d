"""A navigator that needs only pyzmq, msgpack and numpy: python actor.py TICKET SEAT

It steers for the target round mines, and tells any student to do the same.
"""

import json
import sys
from pathlib import Path

import msgpack
import numpy as np
import zmq

PROTOCOL = 1
KEY = [("lane", "<u2"), ("board", "u1")]
ASK = np.dtype([*KEY, ("legal", "u1"), ("senses", "u1", 16)])
ACT = np.dtype([*KEY, ("action", "u1")])
ADVICE = np.dtype([*KEY, ("action", "u1"), ("value", "<f4")])
STEP = [("stage", "u1"), ("episode", "<u4"), ("event", "u1"), ("action", "u1"), ("reward", "<f4")]
POSE = [("x", "u1"), ("y", "u1"), ("heading", "u1")]
OBSERVE = np.dtype([*KEY, *STEP, *POSE, ("legal", "u1"), ("senses", "u1", 16)])


def steer(rows, dtype):
    """For each row, the legal move that is nearest the target's bearing and not onto a mine."""
    moves, senses = np.arange(5), rows["senses"].astype(int)
    off_course = abs((senses[:, 15:] - (moves - 2) + 4) % 8 - 4)
    illegal = rows["legal"][:, None] >> moves & 1 == 0
    chosen = np.zeros(len(rows), dtype)
    chosen["lane"] = rows["lane"]
    chosen["action"] = (off_course + 10 * (senses[:, :5] == 240) + 100 * illegal).argmin(axis=1)
    return chosen


def answer(messages):
    for kind, sender, me, _, payload in messages:
        if kind == "observe":
            rows = np.frombuffer(payload, OBSERVE)
            if len(moving := rows[rows["event"] <= 1]):
                yield "act", me, "world", ACT.itemsize, steer(moving, ACT).tobytes()
        elif kind == "ask":
            advice = steer(np.frombuffer(payload, ASK), ADVICE)
            yield "advice", me, sender, ADVICE.itemsize, advice.tobytes()


def play(ticket, seat):
    with zmq.Context() as context, context.socket(zmq.DEALER) as socket:
        socket.curve_serverkey = ticket["server_key"].encode()
        socket.curve_publickey = ticket["public_key"].encode()
        socket.curve_secretkey = ticket["secret_key"].encode()
        socket.linger = 0
        socket.ipv6 = "[" in ticket["endpoint"]
        socket.connect(ticket["endpoint"])
        socket.send(msgpack.packb([PROTOCOL, 0, -1, -1, "hello", [], {"seat": seat}]))
        while socket.poll(120_000):
            if not (data := socket.recv()):  # a ping
                continue
            *heading, cue, messages, body = msgpack.unpackb(data)
            if cue in ("bye", "refused"):
                return body  # None if the run is complete, or else the reason
            state = b"" if cue == "snapshot" else None  # it has nothing to remember
            socket.send(msgpack.packb([*heading, cue, list(answer(messages)), state]))
        return "the world has gone silent"


if __name__ == "__main__":
    sys.exit(play(json.loads(Path(sys.argv[1]).read_text()), sys.argv[2]))
