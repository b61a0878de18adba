import json
import subprocess
import textwrap
from types import SimpleNamespace

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from hotplate.guest.porch.builtins import apply_replacements, set_namespace, starlark_run
from hotplate.guest.porch.builtins.editing import rewrite
from hotplate.guest.porch.builtins.values import LOADER, read, same, typed
from tests.support.files import write_files
from tests.support.marks import needs_program

ITEMS = """\
# leading
- apiVersion: apps/v1
  kind: Deployment
  metadata:
    name: web # its name
    namespace: 'old'
    labels: {tier: front, example.com/team: a}
  spec:
    replicas: 1   # few
    mode: 0644
    ratio: 1.10
    nothing: ~
    template:
      spec:
        containers:
          - name: app
            image: registry/app:1.0
            args: [a, "b"]
          # between
          - name: app-helper
            image: helper:1

- apiVersion: v1
  kind: ConfigMap
  metadata:
    name: values
    annotations:
      config.kubernetes.io/depends-on: apps/namespaces/old/Deployment/web
  data:
    count: "3"
    text: |
      café
"""


def run(function, config, items=ITEMS):
    text = f"kind: ResourceList\nitems:\n{items}functionConfig: {json.dumps(config)}\n"
    body, _, headers = function.handler(SimpleNamespace(body=text.encode()))
    output, log = (
        part.decode()
        for part in (body[: int(headers["Stdout-Size"])], body[int(headers["Stdout-Size"]) :])
    )
    document = yaml.safe_load(output)
    return SimpleNamespace(
        code=int(headers["Exit-Code"]),
        text=output.partition("items:\n")[2].partition("functionConfig: ")[0],
        items=document["items"],
        errors=" ".join(
            each["message"] for each in document.get("results", ()) if each["severity"] == "error"
        ),
        log=log,
    )


def config_map(name="config", /, **data):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data}


def replacements(*given):
    return {"apiVersion": "fn.kpt.dev/v1alpha1", "kind": "ApplyReplacements", "replacements": given}


def script(source):
    return config_map(source=textwrap.dedent(source))


def test_set_namespace_changes_those_lines_and_no_others():
    expected = (
        ITEMS.replace("'old'", "'new'")
        .replace("/old/", "/new/")
        .replace("web\n  data", "web\n    namespace: new\n  data")
    )
    assert run(set_namespace, config_map(namespace="new")).text == expected
    assert run(set_namespace, config_map("kptfile.kpt.dev", name="new")).text == expected
    matched = run(set_namespace, config_map(namespace="new", namespaceMatcher="default")).items
    assert [each["metadata"]["namespace"] for each in matched] == ["old", "new"]


def test_set_namespace_knows_where_cluster_wide_kinds_name_one():
    subjects = "subjects: [{kind: Group}, {namespace: old}]"
    items = f"""\
- {{apiVersion: v1, kind: Namespace, metadata: {{name: old}}}}
- {{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {{}}, {subjects}}}
- {{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {{}}, spec: {{service: {{namespace: old}}}}}}
- {{apiVersion: a/v1, kind: Unknown, metadata: {{namespace: old}}}}
"""
    untouched = """\
- {apiVersion: a/v1, kind: Unknown, metadata: {name: old}}
- {apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: old}}
- {apiVersion: v1, kind: Pod, metadata: {annotations: {config.kubernetes.io/local-config: "true"}}}
"""
    assert (
        run(set_namespace, config_map(namespace="new"), items + untouched).text
        == items.replace("old", '"new"') + untouched
    )


def test_set_namespace_reports_what_is_wrong_and_still_exits_with_0():
    origin = "- {apiVersion: v1, kind: Pod, metadata: {annotations: {internal.kpt.dev/upstream-identifier: '|Pod|%s|p'}}}\n"
    for config, items, cause in (
        ({}, ITEMS, "has to be"),
        (config_map(namespace="c"), origin % "a" + origin % "b", "(a, b)"),
    ):
        done = run(set_namespace, config, items)
        assert (done.code, done.text, cause in done.errors) == (0, items, True)


CONTAINERS = "spec.template.spec.containers"
WEB, COUNT = {"kind": "Deployment"}, {"name": "values", "fieldPath": "data.count"}
CASES = {
    "a number stays one": (COUNT, WEB, ["spec.replicas"], {}),
    "a string stays one": (
        {**WEB, "fieldPath": "spec.replicas"},
        {"name": "values"},
        ["data.count"],
        {},
    ),
    "names by default": ({"name": "values"}, WEB, [], {}),
    "a filter": (COUNT, WEB, [f"{CONTAINERS}.[name=app].image"], {"delimiter": ":", "index": 1}),
    "a wildcard": (COUNT, WEB, [f"{CONTAINERS}.*.image"], {"delimiter": "/", "index": -1}),
    "past the end": (COUNT, WEB, [f"{CONTAINERS}.1.image"], {"delimiter": ":", "index": 9}),
    "part of a source": (
        {**WEB, "fieldPath": f"{CONTAINERS}.[name=app].image", "options": {"delimiter": "/"}},
        {"version": "v1", "kind": "ConfigMap"},
        ["data.text"],
        {},
    ),
    "created": (
        COUNT,
        WEB,
        [f"{CONTAINERS}.[name=new].env.0.value", "spec.a.[b.c]"],
        {"create": True},
    ),
    "a whole map": (
        {**WEB, "fieldPath": "metadata.labels"},
        {"name": "values"},
        ["metadata.labels"],
        {"create": True},
    ),
    "a dotted key": (
        {"name": "values"},
        {"labelSelector": "tier in (front, back),!absent"},
        [r"metadata.labels.example\.com/team"],
        {},
    ),
    "by namespace": ({"name": "values"}, {"namespace": "old"}, [], {}),
    "a missing target": (COUNT, WEB, ["spec.absent"], {}),
    "a missing source": ({"name": "values", "fieldPath": "data.absent"}, WEB, [], {}),
    "two sources": ({"version": "v1"}, WEB, [], {}),
    "a delimiter on a map": (COUNT, WEB, ["spec.template"], {"delimiter": ":"}),
}


@needs_program("kustomize")
@pytest.mark.parametrize("case", CASES)
def test_replacements_agree_with_kustomize(tmp_path, case):
    source, select, paths, options = CASES[case]
    replacement = {
        "source": source,
        "targets": [{"select": select, "fieldPaths": paths, "options": options}],
    }
    files = {"all.yaml": yaml.safe_dump_all(yaml.safe_load(ITEMS))}
    files["kustomization.yaml"] = json.dumps(
        {"resources": ["all.yaml"], "replacements": [replacement]}
    )
    theirs = subprocess.run(
        ["kustomize", "build", write_files(tmp_path, files)], capture_output=True, text=True
    )
    ours = run(apply_replacements, replacements(replacement))
    assert ours.code == theirs.returncode, (ours.errors, theirs.stderr)
    assert ours.items == (
        sorted(yaml.safe_load_all(theirs.stdout), key=lambda each: each["apiVersion"])
        or yaml.safe_load(ITEMS)
    )


def test_a_replacement_keeps_spellings_and_honours_reject():
    target = {
        "select": {},
        "reject": [{"annotationSelector": "config.kubernetes.io/depends-on"}],
        "fieldPaths": ["spec.replicas"],
    }
    done = run(
        apply_replacements,
        replacements({"source": {**WEB, "fieldPath": "spec.mode"}, "targets": [target]}),
    )
    assert done.text == ITEMS.replace("1   # few", "0644   # few")
    done = run(
        apply_replacements,
        replacements({"sourceValue": "7", "targets": [target | {"reject": [WEB]}]}),
    )
    assert (done.code, done.text, "spec.replicas" in done.errors) == (1, ITEMS, True)


def test_a_script_changes_only_what_it_touches():
    done = run(
        starlark_run,
        script("""
        load("encoding/json.star", "json")
        load("krmfn.star", "krmfn")
        def total(n):
            return n + total(n - 1) if n else 0
        items = ctx.resource_list["items"]
        for item in items:
            if krmfn.match_gvk(item, "apps/v1", "Deployment"):
                item["spec"]["replicas"] = total(json.decode("3"))
                item["spec"]["template"]["spec"]["containers"].pop(0)
                print("mode", item["spec"]["mode"])
        items.append({"kind": "New", "data": {"on": "yes", "lines": "a\\nb\\n"}})
    """),
    )
    removed = ITEMS[ITEMS.index("          - name: app\n") : ITEMS.index("          # between")]
    added = '- kind: New\n  data:\n    "on": "yes"\n    lines: |\n      a\n      b\n'
    assert done.text == ITEMS.replace("1   # few", "6   # few").replace(removed, "") + added
    assert done.log == "mode 420\n"


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ('fail("not good")', "not good"),
        ('load("http.star", "http")', "does not have http.star"),
        ("x = 1\nwhile x:\n  x = 0", "does not have `while`"),
        ("set([1])", "does not have `set`"),
        ('load("re.star", "re")\nre.compile("a")', "does not have `re.compile`"),
        ('"a".codepoint_ords()', "does not have `codepoint_ords`"),
        ('ctx.environment["HOME"]', "does not have variables in `ctx.environment`"),
        ('load("encoding/yaml.star", "yaml")\nyaml.loads("a: b: c")', "at line 1, column 5"),
        ("ctx.open_api", "does not have `ctx.open_api`"),
        ('ctx.resource_list["items"] = [1]', "list of resources"),
        ('ctx.resource_list["items"][0]["a"] = len', "failed|serial|convert"),
    ],
)
def test_a_script_that_fails_says_why_and_changes_nothing(source, cause):
    done = run(starlark_run, script(source))
    assert (done.code, done.text) == (1, ITEMS)
    assert any(each in done.errors for each in cause.split("|")), done.errors


KEYS = st.sampled_from(["a", "b", "name", "on", "x: y"])
SCALARS = (
    st.none()
    | st.booleans()
    | st.integers(-9, 9)
    | st.sampled_from(["", "1", "no", "a\nb\n", " é #", "\x85", "- x"])
)
VALUES = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=12,
)


@settings(max_examples=300)
@given(VALUES, VALUES, st.sampled_from([False, None, True]))
def test_any_edit_gives_the_new_value_and_keeps_its_neighbours(old, new, flow):
    middle = (
        f"edited: {json.dumps(old)}\n"
        if flow
        else yaml.safe_dump({"edited": old, "z": []}, default_flow_style=flow).removesuffix(
            "z: []\n"
        )
    )
    text = f"# head\nbefore: 0644 # one\n{middle}after: ~ # two\n"
    root = yaml.compose(text, LOADER)
    edited = rewrite(text, root, read(root) | {"edited": new})
    assert same(
        typed(read(yaml.compose(edited, LOADER))), {"before": 420, "edited": new, "after": None}
    )
    assert edited.startswith("# head\nbefore: 0644 # one\n")
    assert edited.endswith("after: ~ # two\n")


def test_an_edit_beside_an_alias_does_not_reach_the_other():
    items = "- kind: A # kept\n- kind: B\n  one: &x {n: 1}\n  two: *x\n"
    done = run(starlark_run, script('ctx.resource_list["items"][1]["one"]["n"] = 2'), items)
    assert (done.items[1], "# kept" in done.text) == (
        {"kind": "B", "one": {"n": 2}, "two": {"n": 1}},
        True,
    )
