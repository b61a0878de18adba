import pytest

from hotplate.artifacts.import_prefix import read_import_prefix
from tests.support.files import write_files


def modules(folder, files, entry="f.py"):
    return [module for module, _ in read_import_prefix(write_files(folder, files), entry).imports]


@pytest.mark.parametrize(
    "between",
    [
        '"""Text."""',
        "LIMIT: int = 3 * 4",
        "log = logging.getLogger(__name__)",
        "def helper(a=1):\n    import late\n    os.environ.clear()",
        "class Plain:\n    size = 1",
        "if TYPE_CHECKING:\n    import late",
        'if __name__ == "__main__":\n    main()',
    ],
)
def test_what_only_binds_names_is_passed_over(tmp_path, between):
    assert modules(tmp_path, {"f.py": f"import a\n{between}\nimport b"}) == ["a", "b"]


@pytest.mark.parametrize(
    "between",
    [
        'os.environ["MODE"] = "x"',
        "sys.path += ['vendor']",
        "a.setting = 1",
        "monkey.patch_all()",
        "done = load_dotenv()",
        "@a.hook\ndef f(): pass",
        "def f(x=patch()): pass",
        "class Plugin(a.Base): pass",
        "if a.flag:\n    import c",
        "try:\n    import own\nexcept ImportError:\n    pass",
        "import own",
        "from own import thing",
        "from package import part",
        "import broken",
        "import json",
        "import f",
        "from . import own",
    ],
)
def test_whatever_may_have_an_effect_ends_the_opening(tmp_path, between):
    files = dict.fromkeys(("own.py", "package/part.py"), "patch()") | {
        "f.py": f"import a\n{between}\nimport b",
        "package/__init__.py": "",
        "broken.py": "def",
        "json.py": "",
    }
    assert modules(tmp_path, files) == ["a"]


def test_own_modules_are_followed_in_the_order_that_they_run(tmp_path):
    files = {
        "src/app/__init__.py": "import a",
        "src/app/main.py": """
            from . import models
            try:
                from c.d import e as f
            except ImportError:
                pass
            import shadow, g
        """,
        "src/app/models.py": b"\xef\xbb\xbfimport b\r\nimport a\r\n",
        "shadow.py": "",
    }
    opening = read_import_prefix(write_files(tmp_path, files), "src/app/main.py")
    assert opening.imports == (("a", ()), ("b", ()), ("c.d", ("e",)), ("g", ()))
    assert {"shadow.py", "app", "models.py"} <= opening.own_names
