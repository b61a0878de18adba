"""A function runner that starts the function's process for each call, as Porch's own does."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc

from hotplate.clients import krm


def evaluate(message: bytes, _: object) -> bytes:
    request = krm.Request.decode(message)
    program = f"{sys.argv[2]}/{request.image.partition(':')[0]}"
    done = subprocess.run([program], input=request.resource_list, capture_output=True, check=True)
    return krm.encode(done.stdout, done.stderr)


if __name__ == "__main__":
    methods = {"EvaluateFunction": grpc.unary_unary_rpc_method_handler(evaluate)}
    server = grpc.server(
        ThreadPoolExecutor(64), [grpc.method_handlers_generic_handler(krm.SERVICE, methods)]
    )
    server.add_insecure_port(f"127.0.0.1:{sys.argv[1]}")
    server.start()
    server.wait_for_termination()
