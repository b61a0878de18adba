"""Handlers that are written in TypeScript."""

import json

import pytest

from tests.support.marks import needs_node
from tests.support.npm_registry import INSTALLED, npm_registry
from tests.support.packages import npm_package
from tests.support.server import Server

pytestmark = [
    needs_node,
    pytest.mark.skipif(not (INSTALLED / "esbuild").exists(), reason="this needs `make sdk`"),
]

FILES = {
    "plain.ts": """
        import { Colour, check } from "./lib/colours";
        const first: string = await Promise.resolve(require("node:path").basename(__dirname));
        export async function handler(request: { text: string }) {
          check(request.text);
          return { first, colour: Colour.Green };
        }
    """,
    "lib/colours.ts": """\
        export enum Colour { Red, Green }
        interface Unused {
          field: string;
        }
        export function check(text: string): void {
          if (text) throw new RangeError(text);
        }
    """,
    "old/package.json": json.dumps({"dependencies": {"dynamic": "file:dynamic.tgz"}}),
    "old/dynamic.tgz": npm_package("dynamic", "Object.assign(exports, {word: 'packaged'})"),
    "old/tsconfig.json": '{"compilerOptions": {"paths": {"@/*": ["./src/*"]}}}',
    "old/src/twice.ts": "export const twice = (text: string) => text + text;",
    "old/src/main.ts": """
        import { word } from "dynamic";
        import { twice } from "@/twice.js";
        export const handler = () => twice(word);
    """,
    "old/src/place.ts": "export const handler = () => import.meta.url.includes('/old/src/place');",
    "based/package.json": json.dumps({"devDependencies": {"base": "file:base"}}),
    "based/base/package.json": '{"name": "base", "version": "1.0.0"}',
    "based/base/tsconfig.json": '{"compilerOptions": {"experimentalDecorators": true}}',
    "based/tsconfig.json": '{"extends": "base/tsconfig.json"}',
    "based/main.ts": """
        let seen: unknown;
        const note = (_: unknown, key: unknown) => { seen = key };
        class Shop { @note open() {} }
        export const handler = () => [seen];
    """,
    "broken.ts": "export const handler = (a: ) => 1;",
    "hotplate.yaml": """
        functions:
          plain: {}
          broken: {}
          old: {handler: old/src/main.ts}
          place: {handler: old/src/place.ts}
          based: {handler: based/main.ts}
    """,
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with npm_registry({}) as url:
        variables = {"NPM_CONFIG_REGISTRY": url}
        with Server(tmp_path_factory.mktemp("typescript"), FILES, env=variables) as server:
            yield server


def test_a_handler_needs_no_package_json(server):
    assert server.call("plain").json() == {"first": "code", "colour": 1}


def test_a_traceback_names_the_original_lines(server):
    detail = server.record(server.call("plain", b"too far").id)["detail"]
    assert "RangeError: too far" in detail
    assert "lib/colours.ts:6:" in detail
    assert "plain.ts:5:" in detail


def test_a_commonjs_project_has_its_packages_and_its_paths(server):
    assert server.call("old").text == "packagedpackaged"
    assert server.call("place").json() is True


def test_a_tsconfig_may_extend_a_development_dependency(server):
    assert server.call("based").json() == ["open"]


def test_a_syntax_error_names_its_line_and_stops_no_other_handler(server):
    response = server.call("broken")
    assert response.error == (502, "load_failed")
    assert 'Unexpected ")" broken.ts:1:27' in response.json()["detail"]
