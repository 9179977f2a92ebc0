"""Reads cases.txt."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).parent
BATCHES = (3, 1)


@dataclass(frozen=True)
class Case:
    name: str
    expression: str

    def folder(self, root: Path) -> Path:
        """Where the export is kept. A changed expression gets another folder."""
        return root / f"{self.name}-{hashlib.sha256(self.expression.encode()).hexdigest()[:8]}"


def lines(file: str) -> list[str]:
    return [line for line in (HERE / file).read_text().splitlines() if line and not line.startswith("#")]


def read_cases() -> list[Case]:
    cases = []
    for line in lines("cases.txt"):
        names, expression = line.split(": ", 1)
        cases += [Case(name, expression.replace("$", name.split(".")[0])) for name in names.split()]
    return cases
