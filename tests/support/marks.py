import os
import shutil

import pytest

# CI installs it, so there its absence is a failure.
needs_node = pytest.mark.skipif(
    not shutil.which("npm") and not os.environ.get("CI"), reason="this needs Node.js and npm"
)


def needs_program(name):
    return pytest.mark.skipif(
        not shutil.which(name) and not os.environ.get("CI"), reason=f"this needs {name}"
    )
