"""The one exception."""


class Error(Exception):
    """What is wrong, at which of the model's nodes, and the way out."""

    message: str
    node: str | None = None
    """The name of the node, if the problem has one."""
    op: str | None = None
    """That node's op type."""
    help: str | None = None
    problems: tuple["Error", ...] = ()
    """Each problem on its own, if there are several. The other attributes are those of the first."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.message = text


Error.__module__ = "tfport"


def from_native(problems: list[tuple[str, str, tuple[str, str] | None, str | None]]) -> Error:
    """The native module raises this. A problem is its whole text, its message, its node and op, and its help."""
    _, message, node, advice = problems[0]
    error = Error("\n".join(text for text, *_ in problems))
    error.message, error.help = message, advice
    error.node, error.op = node or (None, None)
    if len(problems) > 1:
        error.problems = tuple(from_native([problem]) for problem in problems)
    return error
