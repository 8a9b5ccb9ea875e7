"""The `tenon` command. It runs in this process, so the wheel holds the engine only once."""

import os
import signal
import sys

from . import _native


def main() -> int:
    # Python's handler only sets a flag, which nothing would look at until the command had ended.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    # NVRTC's wheel is looked for beside the folders on the path, and this environment need not have been activated.
    os.environ["PATH"] = os.pathsep.join([*os.get_exec_path(), os.path.join(sys.prefix, "bin")])
    return _native.main(sys.argv)


if __name__ == "__main__":
    sys.argv[0] = "tenon"
    sys.exit(main())
