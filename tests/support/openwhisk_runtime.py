"""An action's runtime, as section 8 of OpenWhisk's contract has one. Its actions are Python.

An action that returns a tuple gives the status and the body itself. Given no code, it runs its own.
"""

import base64
import json
import os
import sys
import time
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

action = {}


def write_markers():
    if action.get("MARKERS", True):
        for stream in (sys.stdout, sys.stderr):
            stream.write("XXX_THE_END_OF_A_WHISK_ACTIVATION_XXX\n")


def init(value):
    value = {"code": "def main(args): return {'built': 'in'}"} | value
    if action or not value["code"]:
        return 403, '{"error": "no"}'
    os.environ.update(value["env"])
    code = base64.b64decode(value["code"]) if value["binary"] else value["code"]
    exec(code, action)
    action["main"] = action[value["main"]]
    return 200, "OK"


def run(body):
    os.environ.update({f"__OW_{key.upper()}": text for key, text in body.items() if key != "value"})
    result = action["main"](body["value"])
    write_markers()
    return result if isinstance(result, tuple) else (200, json.dumps(result, ensure_ascii=False))


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def do_POST(self):
        assert self.headers["Content-Type"] == "application/json"
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        try:
            status, text = init(body["value"]) if self.path == "/init" else run(body)
        except Exception as error:
            traceback.print_exc()
            write_markers()
            status, text = 502, json.dumps({"error": type(error).__name__})
        self.send_response(status)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    time.sleep(float(os.environ.get("LISTEN_AFTER", "0")))
    ThreadingHTTPServer.request_queue_size = 64
    ThreadingHTTPServer(("", 8080), Handler).serve_forever()
