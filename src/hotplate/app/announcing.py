"""What a server says of itself once it serves: to the commands, and in its banner."""

from collections.abc import Sequence

from hotplate import __version__
from hotplate.model.facility import Facility
from hotplate.settings import ServeSettings
from hotplate.store.state_folder import StateFolder


def announce(state: StateFolder, settings: ServeSettings, url: str, admin_url: str) -> None:
    state.announce(
        url=url,
        admin_url=admin_url,
        project=str(settings.project.resolve()),
        has_database=bool(settings.database),
        # For `doctor`, by the names of their variables.
        settings={
            "HOTPLATE_BACKEND": settings.backend,
            "HOTPLATE_NAMESPACE": settings.namespace,
            "HOTPLATE_INSTALLATION": settings.installation,
            "HOTPLATE_PYTHON_IMAGE": settings.python_image,
            "HOTPLATE_DOCKER_RUNTIME": settings.docker_runtime,
            "HOTPLATE_DOCKER_REACH": settings.docker_reach,
        },
        certificate=settings.admin_tls_cert and str(settings.admin_tls_cert.absolute()),
    )


def banner(
    served: Sequence[str], protections: Sequence[Facility], admin_url: str, state: StateFolder
) -> str:
    lines = (
        f"hotplate {__version__} is serving",
        *served,
        *describe_isolation(protections),
        f"admin: {admin_url}  (`hotplate dashboard` opens it)",
        f"state: {state.path}",
    )
    return "\n".join(lines)


def describe_isolation(protections: Sequence[Facility]) -> list[str]:
    active = [
        f"{each.name} ({each.detail})" if each.detail.startswith("cgroup") else each.name
        for each in protections
        if each.active
    ]
    missing = [f"  missing {each.name}: {each.detail}" for each in protections if not each.active]
    advice = ["  `hotplate doctor` gives the remedies"] if missing else []
    return [f"isolation: {', '.join(dict.fromkeys(active)) or 'none'}", *missing, *advice]
