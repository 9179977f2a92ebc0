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
import stacks
from answer import answer
from generate import generate
from program import UNBUILDABLE, Program
from shrink import smaller
from slack import slack

SECONDS_PER_REQUEST = 60
# TensorFlow and Keras keep a little of every graph.
REQUESTS_PER_FORK = 1000
RETIRED = 75
MOST_BYTES = 6 << 30
read_rules = cache(rules.read)


def respond(request: dict[str, Any]) -> Any:
    """`request` is a `Request` of tensorflow.rs."""
    [(verb, given)] = request.items()
    if verb == "generate":
        families = given["families"]
        if families[given["seed"] % len(families)] == stacks.FAMILY:
            return stacks.answer(stacks.generate(given["seed"], given["feeds"]))
        chosen = [rule for family in families if family != stacks.FAMILY for rule in read_rules(family)]
        return answer(generate(given["seed"], chosen, given["feeds"]))
    program = Program.from_json(given)
    if stacks.is_stack(program):
        if verb == "shrink":
            return [asdict(candidate) for candidate in stacks.smaller(program)]
        return stacks.answer(program) if verb == "answer" else stacks.slack(program)
    if verb == "answer":
        try:
            return answer(program)
        except UNBUILDABLE:
            # Shrinking made an input of what a step needs as a constant.
            return None
    return slack(program) if verb == "slack" else [asdict(candidate) for candidate in smaller(program)]


def serve() -> int:
    """Gives an exit code."""
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for _ in range(REQUESTS_PER_FORK):
        line = sys.stdin.readline()
        if not line:
            return 0
        signal.alarm(SECONDS_PER_REQUEST)
        print(json.dumps(respond(json.loads(line))), flush=True)
        signal.alarm(0)
    return RETIRED


def main() -> None:
    # Importing TensorFlow takes seconds, so a fork does the work, and another takes over when it ends early.
    while os.fork():
        _, status = os.wait()
        if os.WIFSIGNALED(status):
            print("null", flush=True)
        elif os.WEXITSTATUS(status) != RETIRED:
            sys.exit(os.WEXITSTATUS(status))
    sys.exit(serve())


if __name__ == "__main__":
    main()
