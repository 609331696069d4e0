"""The ``ebbtide`` command. It imports nothing until it can answer Ctrl-C without a traceback."""

import sys

_INTERRUPTED = 130


def main(argv: list[str] | None = None) -> int:
    try:
        from cli import dispatch, streams

        if argv is None:
            streams.install()
        return dispatch.run(sys.argv[1:] if argv is None else argv)
    except KeyboardInterrupt:
        return _INTERRUPTED
