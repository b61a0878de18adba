"""What `network: public` and `allow` mean, on any backend that has a network guard."""

import pytest

from tests.support import remote_hosts as hosts
from tests.support.waiting import eventually

PROBE = """
    import asyncio, ctypes, errno, os, select, signal, socket, struct, subprocess, sys, time

    def greeting(connection):
        with connection:
            return connection.recv(100).decode().strip()

    def reach(host, port=80, timeout=20):
        return greeting(socket.create_connection((host, port), timeout))

    async def reach_from_a_loop(host):
        reader, _ = await asyncio.open_connection(host, 80)
        return (await reader.readline()).decode().strip()

    def reach_from_an_epoll_set(host):
        connection, epoll = socket.socket(), select.epoll()
        connection.setblocking(False)
        epoll.register(connection, select.EPOLLIN | select.EPOLLET)
        connection.connect_ex((host, 80))
        return epoll.poll(20) == [(connection.fileno(), select.EPOLLIN)] and greeting(connection)

    def options_after_connecting(host):
        connection = socket.socket()
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 77)
        connection.connect((host, 80))
        options = [connection.getsockopt(6, each) for each in (socket.TCP_NODELAY, socket.TCP_KEEPIDLE)]
        return [*options, connection.get_inheritable(), os.get_blocking(connection.fileno())]

    def reach_with_one_socket(*targets):
        connection, results = socket.socket(), []
        for target in targets:
            results.append(errno.errorcode.get(connection.connect_ex(target)) or greeting(connection))
        return results

    def in_a_child(expression):
        program = f"from probe import *; print({expression})"
        return subprocess.run([sys.executable, "-c", program], stdout=-1, text=True).stdout.strip()

    def under_signals(host):
        # As Node.js and Go ask, a call that a signal interrupts is started again.
        signal.signal(signal.SIGALRM, lambda *_: None)
        signal.siginterrupt(signal.SIGALRM, False)
        signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
        reached = {reach(host, timeout=timeout) for timeout in [None, 20] * 100}
        signal.setitimer(signal.ITIMER_REAL, 0)
        return reached

    def unanswered(sending_timeout=0):
        server = socket.create_server(("127.0.0.1", 0), backlog=0)
        filling = socket.create_connection(server.getsockname())
        connection = socket.socket()
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, struct.pack("ll", 0, sending_timeout))
        with server, filling, connection:
            return errno.errorcode[connection.connect_ex(server.getsockname())]

    def until_an_alarm():
        signal.signal(signal.SIGALRM, lambda *_: (print("rang", flush=True), os._exit(0)))
        signal.setitimer(signal.ITIMER_REAL, 0.5)
        unanswered()

    def many_look_ups(count):
        query = struct.pack("!5H", 0x100, 1, 0, 0, 0) + b"\\2db\\10internal\\0\\0\\1\\0\\1"
        with socket.socket(type=socket.SOCK_DGRAM) as client:
            client.settimeout(20)
            for number in range(count):
                client.sendto(bytes([0, number]) + query, ("127.0.0.1", 53))
            return len({client.recv(512)[1] for _ in range(count)})

    def own_server(host="127.0.0.1"):
        with socket.create_server(("", 0)) as server:
            client = socket.create_connection((host, server.getsockname()[1]))
            server.accept()[0].sendall(b"own")
            return greeting(client)

    def own_unix_server(bound, reached):
        with socket.socket(socket.AF_UNIX) as server, socket.socket(socket.AF_UNIX) as client:
            server.bind(bound)
            server.listen()
            client.connect(reached)
            server.accept()[0].sendall(b"own")
            return greeting(client)

    def datagram(host, port):
        with socket.socket(type=socket.SOCK_DGRAM) as connection:
            connection.settimeout(20)
            connection.sendto(b"hello", (host, port))
            return connection.recv(100).decode()

    AT_LOAD = os.environ.get("AT_LOAD") and eval(os.environ["AT_LOAD"])

    def handler(request):
        try:
            return [eval(request.text)]
        except OSError as error:
            return [type(error).__name__]
"""
FUNCTIONS = f"""
          public: {{handler: probe.py, network: public}}
          ranges: {{handler: probe.py, network: {{allow: ["10.77.0.0/24:5432", {hosts.PUBLIC}]}}}}
          names:
            handler: probe.py
            network:
              allow: [api.example.com, www.example.com, "*.example.org:80", "db.internal:5432", cache]
"""
REFUSED = "PermissionError"


def ask(server, name, expression):
    response = server.call(name, expression)
    assert response.status == 200, response.text
    return response.json()[0]


def refusal(server, name, expression):
    """What the expression raised, and its call's log."""
    response = server.call(name, expression)
    return response.json()[0], eventually(lambda: server.logs_of(response))


class EgressContract:
    """Needs the fixtures `server`, of `FUNCTIONS` and searching `corp.test`, and `dns_log`."""

    @pytest.mark.parametrize(
        ("name", "host", "port", "reached"),
        [
            ("public", hosts.PUBLIC, 5432, hosts.PUBLIC),
            ("public", f"::ffff:{hosts.PUBLIC}", 80, hosts.PUBLIC),
            ("public", "other.example.com", 80, hosts.OTHER_PUBLIC),
            ("ranges", hosts.PRIVATE, 5432, hosts.PRIVATE),
            ("ranges", "db.internal", 5432, hosts.PRIVATE),
            ("ranges", hosts.PUBLIC, 80, hosts.PUBLIC),
            ("names", "A.Example.Org.", 80, hosts.PUBLIC),
            ("names", "www.example.com", 5432, hosts.PUBLIC),
            ("names", "db.internal", 5432, hosts.PRIVATE),
            ("names", "cache", 80, hosts.CARRIER),
        ],
    )
    def test_what_is_allowed_is_reached(self, server, name, host, port, reached):
        assert ask(server, name, f"reach({host!r}, {port})") == f"{reached} {port}"

    @pytest.mark.parametrize(
        ("name", "host", "port"),
        [
            ("public", hosts.PRIVATE, 80),
            ("public", f"::ffff:{hosts.PRIVATE}", 80),
            ("public", hosts.CARRIER, 80),
            ("public", hosts.PRIVATE6, 80),
            ("public", hosts.OWN_PUBLIC, 80),
            ("public", "inside.example.org", 80),
            ("ranges", hosts.PRIVATE, 80),
            ("ranges", "other.example.com", 80),
            ("names", "db.internal", 80),
            ("names", "inside.example.org", 80),
            ("names", hosts.CARRIER.replace(".7.2", ".7.3"), 80),
        ],
    )
    def test_the_rest_is_refused_and_logged_with_the_setting(self, server, name, host, port):
        raised, log = refusal(server, name, f"reach({host!r}, {port})")
        assert raised == REFUSED
        assert host.removeprefix("::ffff:") in log
        assert f':{port}"' in log
        assert "`network: {allow: [" in log

    def test_a_name_that_is_not_listed_is_not_even_looked_up(self, server, dns_log):
        for _ in range(2):
            raised, log = refusal(server, "names", "reach('secret.example.com')")
            assert raised == "gaierror"
            assert log == (
                'hotplate refused to look up secret.example.com; to allow it, add "secret.example.com" '
                "to the function's `network: {allow: [...]}`\n"
            )
        ask(server, "public", "reach('later.example.com')")
        eventually(lambda: "later.example.com" in dns_log.read_text())
        assert "secret" not in dns_log.read_text()

    def test_an_answer_too_large_for_udp_comes_by_tcp(self, server):
        found = (
            "len(socket.getaddrinfo('many.example.org', 80, socket.AF_INET, socket.SOCK_STREAM))"
        )
        assert ask(server, "names", found) == 200

    def test_a_look_up_for_configured_families_works(self, server):
        found = "socket.getaddrinfo('db.internal', 80, socket.AF_INET, flags=socket.AI_ADDRCONFIG)"
        assert ask(server, "names", f"{found}[0][4][0]") == hosts.PRIVATE

    @pytest.mark.parametrize(
        "way",
        [
            "reach(HOST, timeout=None)",
            "asyncio.run(reach_from_a_loop(HOST))",
            "reach_from_an_epoll_set(HOST)",
            'subprocess.getoutput(f"{sys.executable} -c \'import probe; print(probe.reach(\\"HOST\\"))\'")',
        ],
    )
    def test_any_kind_of_client_works(self, server, way):
        way = way.replace('"HOST\\', f'"{hosts.PUBLIC}\\').replace("HOST", repr(hosts.PUBLIC))
        assert ask(server, "public", way) == f"{hosts.PUBLIC} 80"

    def test_a_socket_keeps_its_options(self, server):
        kept = ask(server, "public", f"options_after_connecting({hosts.PUBLIC!r})")
        assert kept == [1, 77, False, True]

    def test_a_socket_that_is_used_again_is_judged_again(self, server):
        targets = (hosts.PUBLIC, 81), (hosts.PRIVATE, 80), (hosts.OTHER_PUBLIC, 80)
        results = ask(server, "public", f"reach_with_one_socket(*{targets})")
        assert results == ["ECONNREFUSED", "EACCES", f"{hosts.OTHER_PUBLIC} 80"]

    def test_a_function_reaches_its_own_servers(self, server):
        assert ask(server, "names", "own_server()") == "own"
        assert ask(server, "names", "own_server(socket.gethostname())") == "own"

    def test_signals_do_not_break_connections(self, server):
        under_signals = f"under_signals({hosts.PUBLIC!r})"
        reached = ask(server, "public", f"in_a_child({under_signals!r})")
        assert reached == str({f"{hosts.PUBLIC} 80"})

    def test_a_connection_that_blocks_can_be_given_up(self, server):
        assert ask(server, "public", "in_a_child('until_an_alarm()')") == "rang"
        assert ask(server, "public", "unanswered(sending_timeout=50_000)") == "EINPROGRESS"

    def test_a_process_that_asks_not_to_be_dumpable_connects(self, server):
        expression = f"ctypes.CDLL(None).prctl(4, 0, 0, 0, 0), reach({hosts.PUBLIC!r})"
        assert ask(server, "ranges", expression) == [0, f"{hosts.PUBLIC} 80"]

    def test_a_burst_of_look_ups_is_answered(self, server):
        assert ask(server, "names", "many_look_ups(100)") == 100

    def test_nothing_but_connect_leads_out(self, server):
        assert ask(server, "public", f"datagram({hosts.PRIVATE!r}, {hosts.UDP_PORT})") in (
            *("OSError", REFUSED),
        )
        fast_open = f"socket.socket().sendto(b'x', socket.MSG_FASTOPEN, ({hosts.PRIVATE!r}, 80))"
        assert ask(server, "public", fast_open) == "OSError"
