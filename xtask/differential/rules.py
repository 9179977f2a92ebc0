"""Reads the files in rules/, one for each family of ops. A line is a template for one step of a program.

    = code        every correct engine gives the same bits
    ~ code        floats may differ in their last digits
    + code        floats may differ in the last digits of 1, however small they are
    @name text    `@name` stands for the text, further down in this file. Those of common.txt serve every file.

In the code, `{a|b}` is a choice, and angle brackets are a hole that `generate.py` fills:

    <TYPE SHAPE DOMAIN const>    a tensor; all but TYPE may be left out. The first tensor is the subject, named x.
    <y=TYPE ...>  <y>  <x>       a tensor with a name, and the same one again
    <axis>  <perm>  <dtype>      an axis of the subject, a permutation of its axes, and its type
    <K>  <L>  <M>                small sizes, each the same throughout the step

TYPE is a key of `generate.TYPES`, a dtype, or T for the subject's. SHAPE is a list such as [b,K,2], a least rank such
as 2+, `same` as the subject's, `like` it for broadcasting, or `along` its first axis. Of the sizes that feeds choose, b
is the batch, s is b + 1, e counts the entries of a ragged or sparse feature, and n is any other. `values.py` has the
DOMAINs. A tensor is an earlier result, a new input or a constant, unless `const` or `fed` says which.
"""

import re
from dataclasses import dataclass
from pathlib import Path
from random import Random

from program import Precision

FOLDER = Path(__file__).parent / "rules"
PRECISIONS: dict[str, Precision] = {"=": "exact", "~": "relative", "+": "absolute"}
INNERMOST_CHOICE = re.compile(r"\{([^{}]*)\}")


@dataclass(frozen=True)
class Rule:
    template: str
    precision: Precision

    def choose(self, random: Random) -> str:
        """The template with every choice made."""
        code = self.template
        while INNERMOST_CHOICE.search(code):
            code = INNERMOST_CHOICE.sub(lambda choice: random.choice(choice[1].split("|")), code)
        return code


def read(family: str) -> list[Rule]:
    macros: dict[str, str] = {}
    rules = []
    lines = (FOLDER / "common.txt").read_text().splitlines() + (FOLDER / f"{family}.txt").read_text().splitlines()
    for line in lines:
        if not line or line.startswith("#"):
            continue
        head, text = line.split(" ", 1)
        text = re.sub(r"@\w+", lambda macro: macros[macro[0]], text)
        if head.startswith("@"):
            macros[head] = text
        else:
            rules.append(Rule(text, PRECISIONS[head]))
    return rules
