"""Which of a pull secret's logins are for an image."""

import json

import pytest

from hotplate.clients.credentials import logins_in_pull_secret
from hotplate.model.image import Reference


def users(keys, image, file=".dockerconfigjson"):
    table = {key: {"username": key, "password": "p"} for key in keys}
    files = {file: json.dumps({"auths": table} if file.endswith("json") else table).encode()}
    return [each.user for each in logins_in_pull_secret(files, Reference.parse(image))]


@pytest.mark.parametrize(
    ("key", "image", "is_for_it"),
    [
        ("r.example", "r.example/a/b", True),
        ("https://r.example/v2/", "r.example/a", True),
        ("https://index.docker.io/v1/", "python", True),
        ("*.example", "r.example/a", True),
        ("[::1]:5000", "[::1]:5000/a", True),
        ("r.example/team", "r.example/team/a", True),
        ("r.example/team", "r.example/other/a", False),
        ("*.example", "a.r.example/a", False),
        ("r.example", "r.example:5000/a", False),
        ("r.example", "r.example.evil.test/a", False),
    ],
)
def test_a_login_goes_only_to_the_images_that_its_key_covers(key, image, is_for_it):
    assert users([key], image) == users([key], image, ".dockercfg") == [key] * is_for_it


def test_the_most_specific_login_comes_first():
    assert users(["r.example", "r.example/a"], "r.example/a/b") == ["r.example/a", "r.example"]


@pytest.mark.parametrize("text", [b"{", b"[]", b'{"auths": {"r.example": 1}}'])
def test_a_secret_of_another_shape_is_an_error(text):
    with pytest.raises(ValueError, match=r"\w"):
        logins_in_pull_secret({".dockerconfigjson": text}, Reference.parse("r.example/a"))
