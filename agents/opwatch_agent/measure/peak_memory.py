"""A script that runs a shell command, and writes the peak memory of its largest process to a file.

A process inherits the peak of the one that started it. So the agent, which is large, leaves that to
this script, which imports nearly nothing.
"""

import os
import signal
import sys

if __name__ == "__main__":
    report, command = sys.argv[1:]
    # Python ignores these signals, and a command expects them as the system sets them.
    restored = signal.SIGPIPE, signal.SIGXFSZ
    shell = os.posix_spawn("/bin/sh", ["/bin/sh", "-c", command], os.environ, setsigdef=restored)
    _, status, usage = os.wait4(shell, 0)
    with open(report, "w") as file:  # noqa: PTH123
        # macOS counts bytes, and Linux KiB.
        file.write(str(usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)))
    code = os.waitstatus_to_exitcode(status)
    sys.exit(code if code >= 0 else 128 - code)
