"""The pod evaluator's own logic, with stand-ins for the cluster and the registry."""

import asyncio
import json
from unittest.mock import AsyncMock, MagicMock

import pytest

from hotplate.fronts.porch.configs import Configs
from hotplate.fronts.porch.names import ImageRef
from hotplate.fronts.porch.pod_evaluator import PodEvaluator
from hotplate.fronts.porch.pod_spec import TemplatePodSpec
from hotplate.fronts.porch.templates import Templates
from hotplate.functions.registry import FunctionRegistry
from hotplate.model.function import Command, Environment, Function
from tests.support.porch import PREFIX
from tests.support.waiting import soon


@pytest.fixture
async def running():
    engine, configs, defined = MagicMock(backend=AsyncMock()), Configs("p"), {}
    engine.function, engine.functions = defined.get, lambda: list(defined.values())
    engine.define.side_effect = lambda function: defined.update({function.name: function})
    engine.provide_for.side_effect = lambda *_: asyncio.gather()
    engine.backend.fit.side_effect = lambda functions, **_: functions
    settings = MagicMock(image_refresh=600, scan_interval=600)
    registry = FunctionRegistry(engine)
    evaluator = PodEvaluator(registry, None, MagicMock(), configs, settings)
    await evaluator.open()
    yield evaluator, engine, configs
    await evaluator.close()


async def test_one_failure_does_not_stop_functions_being_kept_up_to_date(running):
    evaluator, engine, configs = running
    await evaluator.find(ImageRef("r.example", "f", "1"), "")
    tried = asyncio.Event()

    def fail(*_, **__):
        tried.set()
        raise AttributeError

    engine.backend.fit.side_effect = fail
    for _ in range(2):
        tried.clear()
        configs.changed()
        await soon(tried.is_set)


async def test_a_refresh_goes_through_the_functions_once_however_many_there_are(running):
    evaluator, engine, configs = running
    await asyncio.gather(
        *(evaluator.find(ImageRef("r.example", "f", str(n)), "") for n in range(50))
    )
    engine.reset_mock()
    configs.changed()
    await soon(lambda: engine.define.call_count == 50)
    assert (engine.backend.fit.call_count, engine.provide_for.call_count) == (1, 1)


async def test_a_function_is_kept_up_to_date_though_its_first_caller_gave_up(running):
    evaluator, engine, configs = running
    finding = asyncio.create_task(evaluator.find(ImageRef("r.example", "f", "1"), ""))
    await asyncio.sleep(0)
    finding.cancel()
    await soon(lambda: engine.define.call_count == 1)
    configs.changed()
    await soon(lambda: engine.define.call_count == 2)


@pytest.mark.parametrize(("prefix", "needed"), [(PREFIX, False), (f"{PREFIX}-not", True)])
async def test_the_public_catalog_gets_no_pull_secret(tmp_path, prefix, needed):
    api, catalog = AsyncMock(), AsyncMock()
    api.get.return_value = None
    catalog.describe.return_value = MagicMock(entrypoint=["/f"], digest=f"sha256:{'0' * 64}")
    (tmp_path / "logins").write_text("{}")
    settings = MagicMock(
        registry_auth_secret_path=tmp_path / "logins",
        registry_auth_secret_name="login",
        wrapper_server_image="w",
    )
    shape = TemplatePodSpec(api, Templates(api, list), catalog, settings)
    function = Function("f", "", Command(()), Environment("f"))
    given = await shape.complete(function, ImageRef(prefix, "f", "1"), {})
    assert ("imagePullSecrets" in given.own_options.pod, api.create.called) == (needed, needed)


def config_map(version, template):
    return {"metadata": {"resourceVersion": version}, "data": {"template": template}}


def template_with(init):
    return json.dumps({"spec": {"initContainers": [init], "containers": [{"name": "function"}]}})


async def test_a_config_map_keeps_its_own_wrapper_and_is_read_again(caplog):
    api, changes = AsyncMock(), MagicMock()
    templates = Templates(api, changes)

    async def wrapper_after(version, template):
        api.call.return_value = config_map(version, template)
        await templates.refresh()
        return templates.pod("f", [], "flag", {})["spec"]["initContainers"][0]["image"]

    api.call.return_value = config_map("1", template_with({"image": "mirror"}))
    await templates.open("templates")
    assert (await wrapper_after("1", "unread"), changes.call_count) == ("mirror", 0)
    assert (await wrapper_after("2", template_with({"image": "new"})), changes.call_count) == (
        "new",
        1,
    )
    assert await wrapper_after("3", "{") == "new"
    assert "the templates stay as they are" in caplog.text
    assert await wrapper_after("4", template_with({"name": "copy"})) == "flag"
    assert await wrapper_after("5", "") == "flag"
