"""Run the `duebook` command, then print its peak resident memory in KiB as the last word on stderr.

The parent cannot use `ru_maxrss`, because on Linux a child inherits that value across `exec`.
"""

import re
import sys
from pathlib import Path

from duebook.cli import main

if __name__ == "__main__":
    try:
        main()
    finally:
        print(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0], file=sys.stderr)
