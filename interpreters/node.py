"""Runs a JavaScript runtime in a Node process that serves every model of a worker. Reproducers carry this."""

from __future__ import annotations

import json
import os
import shutil
import struct
import subprocess
import sys
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

ONE_AT_A_TIME = "Node runs one inference at a time"

# A message is the length of its JSON, that JSON, and the bytes of each tensor that it lists. A backend's
# program defines `start(settings)`, `load(request)` and the session's `run(tensors)` and `close()`.
_NODE_SERVER = r"""
const fs = require("node:fs"), path = require("node:path");
const [requests, replies] = process.argv.slice(1, 3).map(Number);
globalThis.fetch = async (address) => { throw new Error(`difftest lets nothing fetch ${address}`); };

function read(size) {
  const bytes = new Uint8Array(size);
  for (let at = 0, got; at < size; at += got) {
    if (!(got = fs.readSync(requests, bytes, at, size - at))) process.exit(0);
  }
  return bytes;
}

function send({ tensors = [], ...rest }) {
  const listed = tensors.map(({ dtype, shape, bytes }) => ({ dtype, shape, size: bytes.length }));
  const text = Buffer.from(JSON.stringify({ ...rest, tensors: listed })), size = Buffer.alloc(4);
  size.writeUInt32LE(text.length);
  for (const bytes of [size, text, ...tensors.map((tensor) => tensor.bytes)]) {
    for (let at = 0; at < bytes.length; ) at += fs.writeSync(replies, bytes, at);
  }
}

const bytesOf = (data) => new Uint8Array(data.buffer, data.byteOffset, data.byteLength);

async function serve() {
  const sessions = new Map();
  for (;;) {
    const request = JSON.parse(Buffer.from(read(Buffer.from(read(4)).readUInt32LE())));
    for (const tensor of request.tensors) tensor.bytes = read(tensor.size);
    const session = sessions.get(request.key);
    try {
      if (request.call === "start") await start(request);
      if (request.call === "load") sessions.set(request.key, await load(request));
      if (request.call === "close" && sessions.delete(request.key)) await session.close();
      send(request.call === "run" ? { tensors: await session.run(request.tensors) } : {});
    } catch (error) {
      send({ error: String(error?.message ?? error), trap: error instanceof WebAssembly.RuntimeError });
    }
  }
}
"""
_node_keys = count()


class Node:
    def __init__(self, program: str, threads: int) -> None:
        # An environment of `difftest backends install` has the packages, and Node if the machine has none.
        node = shutil.which("node", path=os.pathsep.join([f"{sys.prefix}/bin", *os.get_exec_path()]))
        if node is None:
            raise OSError("Node is not installed")
        folders = [f"{sys.prefix}/node_modules", os.environ.get("NODE_PATH")]
        (theirs_in, ours_out), (ours_in, theirs_out) = os.pipe(), os.pipe()
        self._process = subprocess.Popen(
            [node, "-e", f"{_NODE_SERVER}\n{program}\nserve();", str(theirs_in), str(theirs_out)],
            stdin=subprocess.DEVNULL,
            pass_fds=(theirs_in, theirs_out),
            cwd=sys.prefix,  # Node looks in its working folder first
            env={**os.environ, "NODE_PATH": os.pathsep.join(filter(None, folders))},
        )
        os.close(theirs_in)
        os.close(theirs_out)
        self._requests, self._replies = open(ours_out, "wb"), open(ours_in, "rb")  # noqa: SIM115
        try:
            self.call({"call": "start", "threads": threads})
        except RuntimeError as error:
            raise OSError(f"the runtime does not start: {error}") from None

    def call(self, request: Mapping[str, Any], arrays: Sequence[NDArray[Any]] = ()) -> list[NDArray[Any]]:
        """Raises RuntimeError for an error in JavaScript. A trap or Node's death ends this process too."""
        listed = [{"dtype": value.dtype.name, "shape": value.shape, "size": value.nbytes} for value in arrays]
        text = json.dumps({**request, "tensors": listed}).encode()
        try:
            self._requests.writelines([struct.pack("<I", len(text)), text, *(at.tobytes() for at in arrays)])
            self._requests.flush()
            reply = json.loads(self._replies.read(*struct.unpack("<I", self._replies.read(4))))
        except (BrokenPipeError, struct.error):
            reply = {"error": f"Node ended with status {self._process.wait()}", "trap": True}
        if reply.get("trap"):  # which leaves the runtime's memory in any state
            print(reply["error"], file=sys.stderr, flush=True)
            os.abort()
        if "error" in reply:
            raise RuntimeError(reply["error"])
        return [
            np.frombuffer(self._replies.read(item["size"]), item["dtype"]).reshape(item["shape"]).copy()
            for item in reply["tensors"]
        ]


@cache
def _node_for(program: str, threads: int) -> Node:
    return Node(program, threads)


class NodeSession:
    def __init__(self, program: str, threads: int, request: Mapping[str, Any]) -> None:
        self._node, self._key = _node_for(program, threads), next(_node_keys)
        self._node.call({**request, "call": "load", "key": self._key})

    def run(self, inputs: list[NDArray[Any]]) -> list[NDArray[Any]]:
        return self._node.call({"call": "run", "key": self._key}, inputs)

    def close(self) -> None:
        self._node.call({"call": "close", "key": self._key})
