"""Writing to FunctionConfigs, against an API server that fails."""

from types import SimpleNamespace

from hotplate.clients.kubernetes.api import ApiError
from hotplate.fronts.porch import live_configs
from hotplate.fronts.porch.configs import Configs
from hotplate.model.backoff import Backoff
from tests.support.waiting import soon


async def test_only_a_write_that_may_work_later_is_tried_again_and_holds_up_no_other(monkeypatch):
    monkeypatch.setattr(live_configs, "_BACKOFF", Backoff(0.01, 0.01))
    statuses, patched = {"down": 503, "forbidden": 403}, []

    async def patch(_, name, __):
        patched.append(name)
        if name in statuses:
            raise ApiError(statuses[name], "no")

    live = live_configs.LiveConfigs(SimpleNamespace(patch=patch), Configs(""))
    for name in ("down", "forbidden", "fine"):
        metadata = {"name": name, "uid": name, "resourceVersion": "1", "generation": 1}
        live._watch._update(name, {"metadata": metadata, "spec": {"image": name}})
    await soon(lambda: patched.count("down") > 2 and "fine/status" in patched)
    statuses.clear()
    await soon(lambda: "down/status" in patched)
    await live.close()
    assert patched.count("forbidden") == 1
