"""The programs in ../programs, which `cargo xtask differential` shrank from the faults that it found."""

import json
from pathlib import Path

from program import Program
from recorder import Family, Feed, decode


def record(family: Family) -> None:
    for path in sorted(Path(__file__).parent.parent.glob("programs/*.json")):
        data = json.loads(path.read_text())
        program = Program.from_json(data)
        [values] = program.feeds
        feeds = [Feed(decode(value), declared.shape) for value, declared in zip(values, program.inputs, strict=True)]
        family.case(path.stem, program.build, *feeds, error=data.get("error"), optimised=True)
