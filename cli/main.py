"""The ``ebbtide`` command. It imports nothing until it can answer Ctrl-C without a traceback."""

import sys

_FAILED, _INTERRUPTED = 1, 130


def main(argv: list[str] | None = None) -> int:
    try:
        from cli import dispatch, streams

        if argv is None:
            streams.install()
        return dispatch.run(sys.argv[1:] if argv is None else argv)
    except KeyboardInterrupt:
        return _INTERRUPTED
    except MemoryError:
        # Until this block ends, the traceback holds all that was allocated, and even printing could fail.
        pass
    print("ebbtide: out of memory: the cluster is too large for the memory that this process may use", file=sys.stderr)
    return _FAILED
