"""The command `steptune` that pip installs, and `python -m steptune`.

It becomes the program, and leaves no process between that and mpirun, srun or the shell. So
signals, descriptors and the exit status are the program's own.
"""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

from steptune import program


def main() -> NoReturn:
    # Ctrl-C is to end it without a traceback, unless it came ignored.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        found = program.find()
        if Path(sys.argv[0]).resolve() == found.resolve():
            raise program.ProgramError(
                f"{found} imported the package in {Path(__file__).parent}, which has no program; "
                "take that off PYTHONPATH, or set STEPTUNE_PROGRAM"
            )
        variables = program.environment()
        # Python ignores these, and the program would inherit that.
        for number in signal.SIGPIPE, signal.SIGXFSZ:
            signal.signal(number, signal.SIG_DFL)
        os.execve(found, [str(found), *sys.argv[1:]], variables)
    except (program.ProgramError, OSError) as error:
        sys.exit(f"steptune: {error}")


if __name__ == "__main__":
    main()
