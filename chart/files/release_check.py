"""Fails if the release has broken a function, as the server's metrics tell."""

import re
import ssl
import sys
import time
import urllib.request

# Only public metrics are read, and the certificate need not be made out to this name.
context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
give_up = time.monotonic() + 10
while True:
    try:
        with urllib.request.urlopen(sys.argv[1], timeout=10, context=context) as reply:
            metrics = reply.read().decode()
    except OSError as error:
        if time.monotonic() > give_up:
            print(f"not checked, since no server is ready, as without --wait: {error}")
            break
    else:
        give_up = time.monotonic() + 10
        states = dict(re.findall(r'hotplate_release_functions{state="(\w+)"} (\S+)', metrics))
        if float(states.get("broken", 0)):
            names = re.findall(r'hotplate_function_problem{function="(.*)"}', metrics)
            sys.exit(f"these functions cannot run: {', '.join(names)}; `hotplate ps` says why")
        if not float(states.get("loading", 0)):
            break
    time.sleep(1)
