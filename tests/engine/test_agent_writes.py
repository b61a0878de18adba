"""Calls that share a write to an agent, and which of them may be sent again."""

import asyncio
import socket
from types import SimpleNamespace

import pytest
import uvloop

from hotplate.agent import frames
from hotplate.model.invocation import Invocation
from hotplate.model.limits import Limits
from hotplate.runtimes.agent.session import AgentSession

pytestmark = pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])


class Exchange:
    id, deadline, is_sent_again = "id", 0.0, False

    def __init__(self):
        self.invocation = Invocation("f")

    def undelivered(self):
        self.is_sent_again = True


async def connect():
    """A session that has sent its first call, the agent's socket, and an event for its end."""
    (ours, agent), broke = socket.socketpair(), asyncio.Event()
    session = AgentSession(SimpleNamespace(broke=broke.set), Limits(), local=True)
    await asyncio.get_running_loop().create_connection(lambda: session, sock=ours)
    session.send(first := Exchange())
    assert [frame[:2] for frame in received(agent)] == [(frames.CALL, 1)]
    return session, first, agent, broke


def received(agent):
    return frames.Decoder().feed(agent.recv(65536, socket.MSG_DONTWAIT))


def send(session, count):
    calls = [Exchange() for _ in range(count)]
    for call in calls:
        session.send(call)
    return calls


def test_calls_that_a_dead_agent_s_socket_refused_are_all_sent_again(run):
    async def check():
        session, first, agent, broke = await connect()
        calls = send(session, 20)
        agent.close()
        await broke.wait()
        assert not first.is_sent_again
        assert all(call.is_sent_again for call in calls)

    run(check())


@pytest.mark.parametrize("is_read", [True, False])
def test_no_call_that_an_agent_may_have_read_is_sent_again(run, is_read):
    async def check():
        session, first, agent, broke = await connect()
        calls = send(session, 3)
        await asyncio.sleep(0)
        agent.recv(65536 if is_read else 1)
        agent.close()
        await broke.wait()
        assert [call.is_sent_again for call in (first, *calls)] == [False] * 3 + [not is_read]

    run(check())


def test_a_cancel_never_overtakes_its_call(run):
    async def check():
        session, _, agent, _ = await connect()
        session.cancel(send(session, 2)[0])
        sent = [frame[:2] for frame in received(agent)]
        assert sent == [(frames.CALL, 2), (frames.CALL, 3), (frames.CANCEL, 2)]
        await session.close(read_to_end=False)
        agent.close()

    run(check())
