"""TensorFlow's side of `cargo xtask differential`: reads a JSON request from each line, and answers with a line.

The answer is null if TensorFlow aborts or hangs, which it does on some invalid feeds.
"""

import json
import os
import resource
import signal
import sys
from dataclasses import asdict
from functools import cache
from typing import Any

import rules
from answer import answer
from generate import generate
from program import Program
from shrink import smaller
from slack import slack

SECONDS_PER_REQUEST = 60
MOST_BYTES = 6 << 30
read_rules = cache(rules.read)


def respond(request: dict[str, Any]) -> Any:
    """`request` is a `Request` of tensorflow.rs."""
    [(verb, given)] = request.items()
    if verb == "generate":
        chosen = [rule for family in given["families"] for rule in read_rules(family)]
        return answer(generate(given["seed"], chosen, given["feeds"]))
    program = Program.from_json(given)
    if verb == "answer":
        return answer(program)
    return slack(program) if verb == "slack" else [asdict(candidate) for candidate in smaller(program)]


def serve() -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for line in sys.stdin:
        signal.alarm(SECONDS_PER_REQUEST)
        print(json.dumps(respond(json.loads(line))), flush=True)
        signal.alarm(0)


def main() -> None:
    # Importing TensorFlow takes seconds, so a fork does the work, and another takes over when a signal ends it.
    while os.fork():
        _, status = os.wait()
        if not os.WIFSIGNALED(status):
            sys.exit(os.WEXITSTATUS(status))
        print("null", flush=True)
    serve()


if __name__ == "__main__":
    main()
