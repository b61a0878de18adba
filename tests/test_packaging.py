"""What pyproject.toml declares, against what the source imports."""

import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import grimp
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
SOURCE = ROOT / "src/hotplate"
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
# These run among a function's own packages, or as a plug-in of the tool that they import.
GUESTS = ("agent.", "guest.fission.", "pytest_plugin")
# Where an extra's packages may be imported.
EXTRAS = {
    "kubernetes": ("clients.kubernetes.login_plugins",),
    "porch": ("fronts.porch.", "guest.porch.", "cli.porch_commands", "runtimes.krm.session"),
    "openwhisk": ("fronts.openwhisk.",),
    "postgres": ("store.postgres.",),
    "otel": ("telemetry.",),
}


def names(requirements):
    return {canonicalize_name(Requirement(each).name) for each in requirements}


def imports():
    """Each module of ours, with each of others' that it imports and the packages that have that."""
    providers = packages_distributions()
    graph = grimp.build_graph("hotplate", include_external_packages=True, cache_dir=None)
    for top in {each.partition(".")[0] for each in graph.modules} - {"hotplate"}:
        for importer in graph.find_modules_that_directly_import(top):
            place = importer.removeprefix("hotplate.")
            if top not in sys.stdlib_module_names and not place.startswith(GUESTS):
                yield place, top, set(map(canonicalize_name, providers.get(top, ())))


def test_every_package_that_is_imported_is_declared_and_every_one_declared_is_imported():
    core, used, undeclared = names(PROJECT["dependencies"]), set(), set()
    for place, module, packages in imports():
        extras = (name for name, places in EXTRAS.items() if place.startswith(places))
        declared = core.union(*(names(PROJECT["optional-dependencies"][each]) for each in extras))
        undeclared |= set() if packages & declared else {(place, module)}
        used |= packages
    assert undeclared == set()
    assert core - used == {"tzdata"}  # which zoneinfo reads


def test_no_client_s_tls_depends_on_the_version_of_python():
    users = [
        each.name for each in SOURCE.rglob("*.py") if "create_default_context" in each.read_text()
    ]
    assert users == ["trust.py"]
