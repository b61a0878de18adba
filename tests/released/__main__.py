"""Records the hotplate that this interpreter has installed. See the package's docstring."""

import os
import sys
import tempfile
from pathlib import Path

from tests.released import goldens, python_api, state
from tests.released.parts import PARTS
from tests.support import services


def main(release, *chosen):
    for name in [name for name in os.environ if name.startswith("HOTPLATE_")]:
        del os.environ[name]
    os.environ |= services.safe_variables()
    (goldens.FOLDER / release).mkdir(parents=True, exist_ok=True)
    observers = PARTS | {"python": python_api.observe}
    for part in chosen or (*observers, "state"):
        with tempfile.TemporaryDirectory() as folder:
            os.environ["XDG_STATE_HOME"] = f"{folder}/home"
            if part == "state":
                state.record(release, Path(folder))
            else:
                goldens.write(release, part, observers[part](Path(folder)))


if __name__ == "__main__":
    main(*sys.argv[1:])
