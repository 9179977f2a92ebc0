"""The one exception."""

from typing import Literal, TypedDict

Kind = Literal["file", "model", "needs_sizes", "feed", "limit", "no_sample", "needs_cut", "conversion", "other"]


class Error(Exception):
    """What is wrong, at which of the model's nodes, and the way out."""

    kind: Kind = "other"
    """What sort of thing is wrong, for a caller that acts on it."""
    message: str
    node: str | None = None
    """The name of the node, if the problem has one."""
    op: str | None = None
    """That node's op type."""
    help: str | None = None
    problems: tuple["Error", ...] = ()
    """Each problem on its own, if there are several. The other attributes are those of the first."""

    def __init__(self, text: str, kind: Kind = "other") -> None:
        super().__init__(text)
        self.kind = kind
        self.message = text


Error.__module__ = "tfport"


class Problem(TypedDict):
    """One problem, as the native module gives it."""

    text: str
    kind: Kind
    message: str
    node: str | None
    op: str | None
    help: str | None


def from_native(problems: list[Problem]) -> Error:
    """The native module raises this."""
    first = problems[0]
    error = Error("\n".join(problem["text"] for problem in problems), first["kind"])
    error.message = first["message"]
    error.node = first["node"]
    error.op = first["op"]
    error.help = first["help"]
    if len(problems) > 1:
        error.problems = tuple(from_native([problem]) for problem in problems)
    return error
