"""Settings hold the defaults, and a program can make them with no command line."""

import os
import sys
from dataclasses import fields

import click
import pytest

from hotplate.cli.main import hotplate as commands
from hotplate.fronts.fission.settings import FissionServeSettings
from hotplate.fronts.native.settings import NativeSettings
from hotplate.fronts.openwhisk.server_settings import OpenWhiskSettings
from hotplate.fronts.porch.settings import PorchSettings
from hotplate.model.limits import Limits
from tests.support.server import hotplate

SETTINGS = {
    "serve": NativeSettings,
    "porch": PorchSettings,
    "fission": FissionServeSettings,
    "openwhisk": OpenWhiskSettings,
}


@pytest.mark.parametrize("name", SETTINGS)
def test_a_command_with_no_flags_gives_the_default_settings(name, monkeypatch):
    for variable in [each for each in os.environ if each.startswith("HOTPLATE_")]:
        monkeypatch.delenv(variable)
    command = commands.get_command(click.Context(commands), name)
    assert SETTINGS[name](**command.make_context(name, []).params) == SETTINGS[name]()


def test_help_spells_defaults_as_people_do():
    text = " ".join(hotplate("serve", "--help").out.split())
    for default in ("512Mi", "1Gi", "14d", "5m", "90s"):
        assert f"[default: {default}]" in text


def test_settings_need_no_click():
    imports = "".join(f"import {each.__module__};" for each in SETTINGS.values())
    code = f"import sys, hotplate.app.server; {imports} sys.exit('click' in sys.modules)"
    assert hotplate(command=(sys.executable, "-c", code)).returncode == 0


def test_each_limit_has_a_setting():
    for each in fields(Limits):
        name = each.name if each.name == "stall_timeout" else f"max_{each.name}"
        assert NativeSettings(**{name: 7}).limits == Limits(**{each.name: 7})


def test_the_environment_is_read_once_and_secrets_are_not_shown(monkeypatch):
    monkeypatch.setenv("HOTPLATE_TOKEN", " hush ")
    monkeypatch.setenv("HOTPLATE_API_KEYS", "hush-1, hush-2")
    settings = NativeSettings()
    monkeypatch.setenv("HOTPLATE_TOKEN", "later")
    assert (settings.token, settings.api_keys) == ("hush", ["hush-1", "hush-2"])
    assert settings.variables["HOTPLATE_TOKEN"] == " hush "
    assert "hush" not in repr(settings)


def test_settings_that_conflict_are_refused():
    with pytest.raises(ValueError, match="need a PATH"):
        NativeSettings(watch=True)
    assert hotplate("serve", "--watch").returncode == 2
