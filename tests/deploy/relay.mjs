// A navigator in Node 26 with no packages: node relay.mjs SEAT TICKET. It plays its first legal move.
// Node has no ZeroMQ of its own, so the Python in $RELAY carries its frames as lines of JSON.
import { spawn } from "node:child_process";
import { createInterface } from "node:readline";

if (parseInt(process.versions.node) < 26) {
  console.error(`this actor needs Node.js 26 or later, and this is ${process.version}`);
  process.exit(2);
}

const [seat, ticket] = process.argv.slice(2);
const relay = spawn(process.env.RELAY, [`${import.meta.dirname}/relay.py`, ticket], {
  stdio: ["pipe", "pipe", "inherit"],
});
const send = (frame) => relay.stdin.write(JSON.stringify(frame) + "\n");

function* answer(messages) {
  for (const [kind, , , width, { bytes }] of messages) {
    const acts = [];
    for (let at = 0; kind === "observe" && at < bytes.length; at += width) {
      const [event, legal] = [bytes[at + 8], bytes[at + 17]];
      if (event <= 1) acts.push(...bytes.slice(at, at + 3), Math.log2(legal & -legal));
    }
    if (acts.length) yield ["act", seat, "world", 4, { bytes: acts }];
  }
}

send([1, 0, -1, -1, "hello", [], { seat }]);
createInterface(relay.stdout).on("line", (line) => {
  const [protocol, epoch, tick, round, cue, messages, body] = JSON.parse(line);
  if (cue === "bye" || cue === "refused") process.exit(body === null ? 0 : 1);
  const state = cue === "snapshot" ? { bytes: [] } : null;
  send([protocol, epoch, tick, round, cue, [...answer(messages)], state]);
});
