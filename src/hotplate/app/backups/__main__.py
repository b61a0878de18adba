"""The process in which a server makes a backup. It reads its job from stdin, and writes stdout."""

import json
import os
import signal
import sys
from pathlib import Path

from hotplate.app.backups.backing_up import back_up
from hotplate.model.errors import SetupError


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("the backup was stopped"))
    os.nice(10)
    folder, database, with_built = json.load(sys.stdin)
    try:
        back_up(sys.stdout.buffer.write, Path(folder), database, with_built=with_built)
    except SetupError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
