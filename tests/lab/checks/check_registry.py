import os
import urllib.error

from support import get


def check_has_the_base_images():
    assert "lab/python" in get(f"http://{os.environ['LAB_REGISTRY']}/v2/_catalog")


def check_second_registry_wants_a_password():
    try:
        get(f"http://{os.environ['LAB_AUTH_REGISTRY']}/v2/")
    except urllib.error.HTTPError as error:
        status = error.code
    else:
        status = 200
    assert status == 401, "no password was asked for"
