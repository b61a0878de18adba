"""Waits to be given a function, loads it, and serves its calls until the server leaves."""

from __future__ import annotations

import inspect
import json
import os
import time
from functools import partial
from types import FunctionType
from typing import Any, Callable, TypeVar

from .. import frames
from ..isolation import own_shared_memory
from . import (
    asgi,
    asynchronous,
    blocking,
    django_static,
    failures,
    loader,
    output,
    own_limits,
    prompts,
    snapshot_hooks,
    steps,
    wsgi,
)
from .batching import BatchingChannel
from .channel import Channel
from .commands import CommandRunner
from .gateway import through_gateway
from .jobs import CallJob, Jobs
from .request import Request
from .web_server import ServerProcess

decode = json.JSONDecoder().raw_decode
_ASYNC_FLAGS = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR

Handler = Callable[..., Any]
T = TypeVar("T")


def serve(
    channel: Channel,
    dialler: int | None,
    ahead: ServerProcess | None = None,
    inherit: Callable[[], Handler] | None = None,
) -> None:
    """Loads one function and serves it. `ahead` is the environment's web server, if it has one.

    `dialler` is where the server asks for connections, if it cannot make them itself. `inherit`
    gives the handler, in a fork of a parent that has loaded it.
    """
    channel = BatchingChannel(channel)
    output.connect(channel)
    settings = await_load(channel)
    channel = prompts.set_up(channel, settings)
    jobs = Jobs(channel, settings)
    output.keep_within(jobs.may_log)
    run = answer_load(channel, partial(_load, jobs, settings, dialler, ahead, inherit))
    channel.send(frames.LOADED, frames.NO_CALL, frames.TAKES_INPUT)
    run()


def answer_load(channel: Channel, load: Callable[[], T]) -> T:
    """Returns what `load` does. If that fails, it tells the server and never returns."""
    channel.send(frames.LOADING, frames.NO_CALL)
    try:
        loaded = load()
    except BaseException as error:
        output.flush()
        failure = failures.describe(error, "load_failed")
        channel.send(frames.FAILED, frames.NO_CALL, failure, failures.code_of(error))
        while True:
            await_load(channel)
    output.flush()
    return loaded


def await_load(channel: Channel) -> dict[str, Any]:
    while True:
        for kind, number, _, body in channel.receive():
            if kind == frames.LOAD:
                return dict(decode(body.decode())[0])
            if kind == frames.CALL:
                channel.send(frames.REFUSED, number)


def prepare(settings: dict[str, Any], *, has_gateway: bool) -> None:
    """Gives the process the function's variables, working folder, files and limits."""
    for name, value in settings["variables"].items():
        os.environ[name] = value
    if "PYTHONPATH" in settings["variables"]:
        own_shared_memory.keep_on_path()
    if has_gateway and (name := settings.get("base_url_in")):
        os.environ[name] = through_gateway(os.environ[name], settings.get("port"))
    if "TZ" in settings["variables"]:
        time.tzset()
    if settings["code"]:
        os.chdir(settings["code"])
    loader.write_files(settings)
    own_limits.apply(settings["limits"])


def load_handler(settings: dict[str, Any]) -> Handler:
    handler = loader.load(settings["code"], settings["file"], settings["attribute"])
    return django_static.wrap(handler) if settings["kind"] == "app" else handler


def _load_alone(settings: dict[str, Any]) -> Handler:
    handler = load_handler(settings)
    if settings.get("load_once"):  # it has no parent here, and may count on its hooks
        snapshot_hooks.before_snapshot()
        snapshot_hooks.after_restore()
    return handler


def _load(
    jobs: Jobs,
    settings: dict[str, Any],
    dialler: int | None,
    ahead: ServerProcess | None,
    inherit: Callable[[], Handler] | None,
) -> Callable[[], None]:
    if inherit is None:
        prepare(settings, has_gateway=dialler is not None)
    else:
        own_limits.apply(settings["limits"])
    kind = settings["kind"]
    if kind == "server":
        server = ahead or ServerProcess(settings["argv"], settings["port"])
        server.load(settings)
        return partial(server.serve, jobs, dialler)
    if kind == "command":
        return partial(blocking.serve_on_threads, jobs, CommandRunner(settings))
    if kind == "step":
        return partial(blocking.serve_inline, jobs, lambda _: steps.run(settings))
    handler = inherit() if inherit else _load_alone(settings)
    if kind == "app" and asgi.is_asgi(handler):
        return asgi.AsgiServer(handler, jobs).serve

    def work(job: CallJob) -> Any:
        return handler(Request(job.meta, job.body))

    if kind == "handler" and _is_async(handler):
        return partial(asynchronous.serve, jobs, partial(asynchronous.answer, work=work))
    serve_calls = blocking.serve_inline if jobs.concurrency == 1 else blocking.serve_on_threads
    return partial(serve_calls, jobs, partial(wsgi.call, handler) if kind == "app" else work)


def _is_async(handler: Callable[..., Any]) -> bool:
    # Not what a decorator wraps: a plain one may well run it with `asyncio.run`.
    if isinstance(handler, FunctionType):  # `inspect` would touch, and so copy, thirty pages
        return bool(handler.__code__.co_flags & _ASYNC_FLAGS)
    return any(
        inspect.iscoroutinefunction(each) or inspect.isasyncgenfunction(each)
        for each in (handler, type(handler).__call__)
    )
