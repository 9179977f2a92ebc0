"""The `tfport` command."""

import signal
import sys

from tfport import _native


def main() -> int:
    # Python only notes a Ctrl-C, and would not act on it until the command has ended.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.main(["tfport", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
