"""Makes the folder that Porch's pod template copies into each function's pod."""

import pkgutil
import sys
from pathlib import Path

from hotplate.artifacts import bundle
from hotplate.guest import porch
from hotplate.guest.porch import probe

MOUNTED_AT = "/wrapper-server-tools"

_WRAPPER = f"{porch.__name__}.wrapper"
_LAUNCHER = "lib:none"


def make(target: Path, mounted_at: str = MOUNTED_AT) -> None:
    """Writes the wrapper, the probe and their Python to `target`. Raises `CallError`.

    The programs have to start with no shell and no arguments of ours, and a `#!` line has room for
    one argument. But its interpreter may be a script too, and a library path is a list. So the
    kernel makes of them `ld.so --library-path .../lib:none .../bin/python PROGRAM`.
    """
    import grpc

    # It imports some of its parts only when they are used.
    parts = [each.name for each in pkgutil.iter_modules(grpc.__path__, "grpc.") if not each.ispkg]
    bundle.make(target, [*parts, _WRAPPER])
    _write(target / _LAUNCHER, f"#!{mounted_at}/ld.so --library-path\n")
    programs = {
        "wrapper-server": f"from {_WRAPPER} import main\nraise SystemExit(main())\n",
        "grpc-health-probe": Path(probe.__file__).read_text(),
    }
    for name, source in programs.items():
        _write(target / name, f"#!{mounted_at}/{_LAUNCHER} {mounted_at}/bin/python\n{source}")
    # This isolates Python from the image's own PYTHONHOME and PYTHONPATH, as -I would.
    [library] = (path.relative_to(target) for path in target.glob(f"{sys.platlibdir}/python3*"))
    _write(target / "bin/python._pth", f"../{library}\n../{library}/lib-dynload\n")


def _write(file: Path, text: str) -> None:
    file.write_text(text)
    file.chmod(0o755)
