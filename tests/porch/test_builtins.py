import json
import subprocess
import textwrap
from types import SimpleNamespace

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from hotplate import Request
from hotplate.fronts.porch.evaluators import variants_of
from hotplate.fronts.porch.names import CATALOGS, ImageRef
from hotplate.guest.porch.builtins import apply_replacements, set_namespace, starlark_run
from hotplate.guest.porch.builtins.document import Document
from hotplate.guest.porch.builtins.editing import rewrite
from hotplate.guest.porch.builtins.tags import BUILTINS, Variant
from hotplate.guest.porch.builtins.values import same
from tests.support.files import write_files
from tests.support.marks import needs_program
from tests.support.porch import Porch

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


def resource_list(config, items):
    config = config if isinstance(config, str) else json.dumps(config, ensure_ascii=False)
    return f"kind: ResourceList\nitems:\n{items}functionConfig: {config}\n".encode()


def run(function, config, items=ITEMS, tag=None, prefix=CATALOGS[0]):
    [name] = (name for name, each in BUILTINS.items() if function.__name__.endswith(each.module))
    variants = variants_of(ImageRef.parse(name, prefix, tag)) if tag else [Variant.LATEST]
    request = Request(body=resource_list(config, items), headers={"Variants": " ".join(variants)})
    body, _, headers = function.handler(request)
    size = int(headers["Stdout-Size"])
    output, log = body[:size].decode(), body[size:].decode()
    document = yaml.safe_load(output) or {}
    results = document.get("results", ())
    return SimpleNamespace(
        code=int(headers["Exit-Code"]),
        declined=log if "Declined" in headers else "",
        text=output.partition("items:\n")[2].partition("functionConfig: ")[0],
        items=document.get("items"),
        errors=" ".join(each["message"] for each in results if each["severity"] == "error"),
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
- {apiVersion: apiextensions.k8s.io/v1beta1, kind: CustomResourceDefinition, metadata: {name: old}}
- {apiVersion: v1, kind: Pod, metadata: {annotations: {config.kubernetes.io/local-config: "true"}}}
"""
    assert (
        run(set_namespace, config_map(namespace="new"), items + untouched).text
        == items.replace("old", '"new"') + untouched
    )


@pytest.mark.parametrize("tag", ["v0.4", "v0.4.5"])
def test_set_namespace_adds_the_service_that_a_kind_lacks(tag):
    items = item("apiextensions.k8s.io/v1 CustomResourceDefinition", more="spec: {group: a}")
    items += item("apiregistration.k8s.io/v1 APIService")
    crd, api = run(set_namespace, config_map(namespace="new"), items, tag).items
    added = {"service": {"namespace": "new"}}
    assert crd["spec"] == {"group": "a", "conversion": {"webhook": {"clientConfig": added}}}
    assert api["spec"] == added


def test_set_namespace_reports_a_bad_config_and_only_the_oldest_exits_with_1():
    for tag, code in (("v0.4.5", 0), ("v0.4.1", 1)):
        done = run(set_namespace, {}, tag=tag)
        assert (done.code, done.text, "has to be" in done.errors) == (code, ITEMS, True)
    assert "a failure only in v0.4.1" in run(set_namespace, {}, tag="v0.4").declined


def test_set_namespace_gives_a_resource_that_it_skips_the_default_namespace():
    items = run(set_namespace, config_map(namespace="new", namespaceMatcher="old")).items
    assert [each["metadata"]["namespace"] for each in items] == ["new", "default"]


def test_set_namespace_fills_in_a_namespace_that_is_null():
    items = """\
- {apiVersion: a/v1, kind: Unknown, metadata: {namespace: ~}}
- {apiVersion: a/v1, kind: RoleBinding, metadata: {}, subjects: [{namespace: ~}]}
"""
    done = run(set_namespace, config_map(namespace="new"), items)
    assert done.text == items.replace("~", '"new"')


def item(kind="v1 Pod", metadata="name: a", more=""):
    version, kind = kind.split()
    return f"- {{apiVersion: {version}, kind: {kind}, metadata: {{{metadata}}}, {more}}}\n"


def noted(key, value, metadata="name: b"):
    return item(metadata=f"{metadata}, annotations: {{{key}: {value}}}")


ORIGIN, DEPENDS_ON = "internal.kpt.dev/upstream-identifier", "config.kubernetes.io/depends-on"
ROLE_BINDING = "rbac.authorization.k8s.io/v1 RoleBinding"


@pytest.mark.parametrize(
    ("items", "cause"),
    [
        (noted(ORIGIN, "'|Pod|a|p'") + noted(ORIGIN, "'|Pod|b|p'"), "several namespaces (a, b)"),
        (noted(ORIGIN, "'|Pod|~C|p'"), "origin has none"),
        (noted(ORIGIN, "'a|b|c|d'"), "not an upstream identifier"),
        (noted("config.kubernetes.io/local-config", "true"), "is not a string"),
        (item() + noted(DEPENDS_ON, "'/namespaces/default/Pod/a,x'"), "a list in `depends-on`"),
        (item() + noted(DEPENDS_ON, "/namespaces/default/Pod/a, n: 1"), "is not a string"),
        (item("apiregistration.k8s.io/v1 APIService", more="spec: {service: ~}"), "not a map"),
        (item("autoscaling/v2 HorizontalPodAutoscaler"), "may not know the scope"),
        (item("example.com/v1 Namespace"), "may take example.com/v1"),
        (item(metadata="namespace: &n old", more="copy: *n"), "the alias *n"),
        (item(metadata="name: &n a, namespace: *n"), "the alias *n"),
        (item(metadata="namespace: a, namespace: b"), "a key twice"),
        (item(metadata="namespace: 2001-02-03"), "is not a string"),
        (item(more="a: &n 1") + item(more="a: *n"), "anchor in another resource"),
        (item(more="a: " + "[" * 200 + "]" * 200), "levels deep"),
        ("- a: >\n    one\n      indented\n", "may change the lines"),
        (item(more="a: "), "missing value in braces"),
        (item() + "---\n", "2 documents"),
    ],
)
def test_set_namespace_declines(items, cause):
    assert cause in run(set_namespace, config_map(namespace="new"), items).declined


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (config_map(namespace="yes"), "with no quotes"),
        (config_map(namespace=7), "is not a string"),
        ({"apiVersion": "v2", "kind": "ConfigMap"}, "not quite a ConfigMap"),
        (
            {"apiVersion": "fn.kpt.dev/v1alpha1", "kind": "SetNamespace", "Namespace": "a"},
            "unknown",
        ),
    ],
)
def test_set_namespace_declines_a_config(config, cause):
    assert cause in run(set_namespace, config).declined


@pytest.mark.parametrize(
    ("items", "data", "cause"),
    [
        (item(), {"namespaceMatcher": "other"}, "no `namespaceMatcher`"),
        (item(ROLE_BINDING, more="subjects: [{namespace: old}]"), {}, "moves the subjects"),
        (item() + noted(DEPENDS_ON, "/namespaces/default/Pod/a"), {}, "other rules"),
    ],
)
def test_set_namespace_declines_where_the_oldest_version_differs(items, data, cause):
    config = config_map(namespace="new", **data)
    for tag in ("v0.4.1", "v0.4", "latest", "<0.4.4"):
        assert cause in run(set_namespace, config, items, tag=tag).declined
    assert run(set_namespace, config, items, tag="v0.4.5").code == 0
    assert run(set_namespace, config_map(namespace="new"), tag="v0.4.1").code == 0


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
    assert (ours.code, ours.declined) == (theirs.returncode, ""), (ours.errors, theirs.stderr)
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


def put(value, *paths, select=None, **options):
    """A config that puts text, or the field at a path in a list, into every resource."""
    source = {"source": {"fieldPath": value[0]}} if type(value) is list else {"sourceValue": value}
    target = {"select": select or {}, "fieldPaths": paths, "options": options}
    return replacements(source | {"targets": [target]})


def test_a_replacement_leaves_anchors_aliases_merges_and_tags_as_they_are():
    items = """\
- kind: Pod
  metadata:
    labels: &common
      app: web # kpt-set: ${app}
    annotations: *common
  containers:
  - &first
    name: a
    image: web:1 # kpt-set: ${image}
  - <<: *first
    name: b
  odd: {1: !!binary aGk=, on: yes, twice: {a: 1, a: 2}}
"""
    done = run(apply_replacements, put("new", "metadata.labels.app"), items)
    assert done.text == items.replace("app: web", "app: new")
    assert done.items[0]["containers"][1] == {"name": "b", "image": "web:1"}


def test_a_config_may_have_aliases_and_merges():
    config = """
  apiVersion: fn.kpt.dev/v1alpha1
  kind: ApplyReplacements
  replacements:
  - {sourceValue: x, targets: [&t {select: {}, fieldPaths: [a]}, {<<: *t, fieldPaths: [b]}]}"""
    assert run(apply_replacements, config, "- {a: a, b: b}\n").items == [{"a": "x", "b": "x"}]


@pytest.mark.parametrize(
    ("old", "text", "new"),
    [
        ("word", "yes", "yes"),
        ("'word'", "yes", "'yes'"),
        ("word", "1", '"1"'),
        ("no", "2001-02-03", '"2001-02-03"'),
        ("!!str 1", "2", '"2"'),
        ("0x10", "0o7", "0o7"),
        ("2001-02-03", "2004-05-06", "2004-05-06"),
        ("123e4567", "word", "word"),
    ],
)
def test_a_target_keeps_its_type_and_its_quotes(old, text, new):
    assert run(apply_replacements, put(text, "a"), f"- a: {old}\n").text == f"- a: {new}\n"


def test_a_target_that_go_quotes_in_braces_stays_a_string():
    assert run(apply_replacements, put("no", "a"), "- {a: b:c}\n").text == '- {a: "no"}\n'


def test_a_created_field_has_the_type_of_its_last_text():
    config = put("1", "port", "port", "on", create=True, delimiter="x", index=-1)
    assert run(apply_replacements, config, "- a: 1\n").text == "- a: 1\n  port: 1x1x\n  on: 1x\n"
    assert run(apply_replacements, put("1", "b", create=True), "- a: 1\n").items[0]["b"] == 1


PREVIOUS = ", ".join(
    f"internal.config.kubernetes.io/previous{each}: old"
    for each in ("Names", "Kinds", "Namespaces")
)


@pytest.mark.parametrize(
    ("items", "config", "cause"),
    [
        (item(), put("x", "kind", select={"name": "a|b"}), "regular expressions"),
        (item(metadata="name: axb"), put("x", "kind", select={"name": "a.b"}), "regular exp"),
        (item(), put("x", "kind", select={"namespace": "default"}), "regular expressions"),
        (item(), put("x", "kind", select={"name": "("}), "not a regular expression"),
        (item(), put("x", "kind", select={"labelSelector": "a>1"}), "not a label selector"),
        (item(), put("x", "kind", select={"Name": "b"}), "unknown field `Name`"),
        (item(), put("x", "kind", create="yes"), "not a boolean"),
        (
            item(metadata=f"annotations: {{{PREVIOUS}}}"),
            put("x", select={"name": "old"}),
            "earlier",
        ),
        ("""- a: '{"b": 1}'\n""", put("2", "a.b"), "within a scalar"),
        ("- a: |\n    b: 1\n", put("2", "a.c", create=True), "within a scalar"),
        ("- a:\n", put("2", "a.b", create=True), "within a scalar"),
        ("- a: 1\n", put("word", "a"), "in place of `1`"),
        ("- a: 1.5\n", put("2", "a"), "in place of `1.5`"),
        ("- a: ~\n", put("word", "a"), "in place of `~`"),
        ("- a: 1\n", put("", "b", create=True), "with no text"),
        ("- {a: x, b: [1]}\n", put(["b"], "a"), "in place of a scalar"),
        ("- {a: x, b: y}\n", put(["a"], "a", "b", delimiter=".", index=9), "its own source"),
        ("- a: [1]\n  b:\n  - 2 # why\n", put(["b"], "a"), "comments or anchors"),
        ("- a: {c: [1]}\n  b:\n  -\n", put(["b"], "a.c"), "a missing value"),
        ("- a: x # why\n", put("two\nlines", "a"), "lose the comment"),
        ("- a: &n x\n", put("z", "a"), "has an anchor"),
        ("- {a: &n x, b: *n}\n", put("z", "a"), "the alias *n"),
        ("- {a: &n {c: x}, b: *n}\n", put("z", "b.c"), "the alias *n"),
        ("- {a: x, b: &n {}, metadata: *n}\n", replacements(), "the alias *n"),
        ("- a: !mine x\n", put("z", "a"), "the tag !mine"),
        ("- a: {b: x, b: z}\n", put("z", "a.b"), "a key twice"),
        ("- a: {[b]: x, c: z}\n", put("z", "a.c"), "not a simple scalar"),
        ("- a:\n  - b: db # not web\n", put("z", "a.[b=web].b"), "quotes or comments"),
        ("- a: [{b: 'web'}]\n", put("z", "a.[b=^web$].b"), "quotes or comments"),
        ("- a: []\n", put("z", "a.[b=^web$].c", create=True), "for the pattern"),
        ("- a: [{b: x}, z]\n", put("z", "a.*.b"), "within a scalar"),
        ("- a: [[x], []]\n", put("z", "a.*.0"), "no element 0"),
        ("- a: {80: x}\n", put("z", "a.80"), "at a map"),
        ("- a: [x]\n", put(["a.-"], "a.0"), "usual forms"),
    ],
)
def test_apply_replacements_declines(items, config, cause):
    assert cause in run(apply_replacements, config, items).declined


def test_an_older_version_takes_a_missing_namespace_for_default():
    config = put("x", "kind", select={"namespace": "default"})
    assert run(apply_replacements, config, item(), tag="v0.1.5").items[0]["kind"] == "x"


@pytest.mark.parametrize(
    ("items", "config", "cause"),
    [
        ("- a: x\n", put("z", "a"), "no `sourceValue`"),
        ("- {a: '3', b: 1}\n", put(["a"], "b"), "the type of its source"),
        ("- a: x # why\n  b: z\n", put(["a"], "b"), "the comment"),
        ("- {a: x, b: [z]}\n", put(["a"], "b.*"), "no wildcards"),
        ("- {a: x, b: [web, web-2]}\n", put(["a"], "b.[=web]"), "regular expressions"),
        ("- {a: x, b: []}\n", put(["a"], "b.0", create=True), "no element 0"),
        ("- a: x\n", put(["a"], "b"), "unable to find"),
    ],
)
def test_apply_replacements_declines_where_the_oldest_version_differs(items, config, cause):
    assert cause in run(apply_replacements, config, items, tag="v0.1.1").declined
    assert cause in run(apply_replacements, config, items, "v0.1", "gcr.io/kpt-fn").declined
    assert not run(apply_replacements, config, items, tag="v0.1.5").declined
    assert run(apply_replacements, put(["a"], "b"), "- {a: x, b: z}\n", tag="v0.1.1").code == 0


@pytest.mark.parametrize("items", ["- {a: word, b: 1}\n", "- {a: [1], b: x}\n"])
def test_a_floating_tag_declines_what_only_the_oldest_version_answers(items):
    config = put(["a"], "b")
    assert run(apply_replacements, config, items, "v0.1.1").code == 0
    assert run(apply_replacements, config, items, "v0.1", "gcr.io/kpt-fn").declined


@pytest.mark.parametrize(
    ("image", "constraint", "variants"),
    [
        ("starlark:v0.4", "", "v0.4.3"),
        ("starlark", "", "latest v0.5.1"),
        ("starlark:v0.5.4", "", "v0.5.1"),
        ("starlark", ">=0.4", "latest v0.4.3 v0.5.1"),
        ("starlark", ">0.5.20", "latest"),
        ("starlark:v0.4.2", "", ""),
        ("starlark:v0.6", "", ""),
        ("starlark:v0", "", ""),
        ("starlark:v0.5.1-rc1", "", ""),
        ("starlark:v0.5@sha256:0", "", ""),
        ("set-namespace:v0.4", "", "latest v0.4.1"),
        ("apply-replacements", "", "latest v0.1.2"),
        ("apply-replacements", "<0.1.2", "v0.1.1"),
        ("gcr.io/kpt-fn/apply-replacements", "", "latest v0.1.1 v0.1.2"),
    ],
)
def test_an_image_stands_for_every_version_that_it_may_be(image, constraint, variants):
    assert sorted(variants_of(ImageRef.parse(image, CATALOGS[0], constraint))) == variants.split()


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


def evaluate(expression, items="- {apiVersion: apps/v1, kind: A}\n", tag=None):
    paths = ("encoding/json", "encoding/yaml", "encoding/base64", "re", "math", "krmfn")
    loads = "".join(f'load("{each}.star", "{each.rpartition("/")[2]}")\n' for each in paths)
    source = f'{loads}item = ctx.resource_list["items"][0]\nitem["out"] = {expression}\n'
    return run(starlark_run, script(source), items, tag)


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ('"%s:%d %s" % ("é", 1, [0.5, "a"]) + "{}".format(None)', 'é:1 [0.5, "a"]None'),
        ('"É a".lower().split(" ")[0]', "é"),
        ("2 not in range(2)", True),
        ('" a->b->c ".strip().rsplit("->", 1) + "a b".rsplit(None)', ["a->b", "c", "a", "b"]),
        ('["ab".startswith(""), "aba".find("a", 1), ["", ""].index("", 1)]', [True, 2, 1]),
        ('repr(re.match("(a)(x)?", "bab a"))', '[("a", "a", ""), ("a", "a", "")]'),
        ('repr(re.split("(,)", "a,b,c", 2))', '("a", "b,c")'),
        ('re.sub("(?P<n>a)", "${n}$1b$2$$", "ban")', "ba$n"),
        (r're.findall(r"\w+", "aéb")', ["a", "b"]),
        ('yaml.loads("a: &n {b: yes}\\nc: {<<: *n}")["c"]', {"b": True}),
        ('yaml.dumps({"b": [1, "x y"], "a": None})', "a: null\nb:\n- 1\n- x y\n"),
        ('base64.decode(base64.encode("é?", "url_raw"), "url_raw")', "é?"),
        ("[math.round(0.49999999999999994), math.pow(2, 10), math.hypot(3, 4)]", [0, 1024, 5]),
        ('krmfn.match_gvk(item, "apps/v1", "A")', True),
    ],
)
def test_a_script_gets_the_value_that_go_gives(expression, value):
    done = evaluate(expression)
    assert (done.declined, done.items and done.items[0]["out"]) == ("", value)


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ('len("é")', "not ASCII"),
        ('"éa"[1]', "not ASCII"),
        ('"éa".find("a")', "not ASCII"),
        ('" a ".strip("")', "an empty argument"),
        ('[" a ".lstrip][0]("")', "an empty argument"),
        ('"a".find("", 5)', "an empty argument"),
        ('"a".count("", 1, 0)', "an empty argument"),
        ('"a".endswith(("b", ""), 5)', "an empty argument"),
        ('"a---b".rsplit("--", 1)', "overlaps"),
        ('"ababa".rsplit("aba")', "overlaps"),
        ('"ß".upper()', "the case of"),
        (r'"a\rb".splitlines()', "white space"),
        ('str(["é"])', "quoting"),
        ('"%s" % 1e7', "the number"),
        ('"{}".format(1e7)', "the number"),
        ('"%f" % 1.5', "the format %f"),
        ('"a" in range(2)', "in a range"),
        (r'"\d"', "the spelling"),
        ("1,", "ends in a comma"),
        ("enumerate([], start=1)", "named arguments"),
        ("struct(a=1)", "does not have `struct`"),
        ('[dir(""), lambda dir: 1][0]', "`dir`"),
        ("set([1])", "does not have `set`"),
        ("ctx", "the type struct"),
        ("len", "the type function"),
        ('float("nan")', "the number"),
        ("-4.0 % 2", "sign of a zero"),
        ("1 >> (1 << 40)", "shifts"),
        ("1 << 63", "over 64 bits"),
        ("{1: 2}", "not a string"),
        (r'"\ta\n"', "fails to write"),
        ('ctx.environment.get("HOME")', "`ctx.environment`"),
        ("ctx.open_api", "`ctx.open_api`"),
        ('item["absent"]', "not found"),
        ('re.compile("a")', "no attribute `compile`"),
        ('re.sub("a*", "", "b")', "an empty match"),
        ('re.findall("(?=a)", "a")', "not a regular expression"),
        (r'json.encode("<\n")', "may differ"),
        ("json.encode(8.0)", "the number"),
        ("json.indent('[1.50]')", "spelled"),
        ('yaml.loads("a: b: c")', "at line 1, column 5"),
        ('yaml.dumps(["1"])', "as YAML"),
        ('yaml.dumps({"a10": 1, "a9": 1})', "the order"),
        ('base64.decode("YQ")', "irregular"),
        ("math.sin(1)", "last digit"),
        ('krmfn.match_gvk(item, "v1", "A")', "whether apps/v1 matches"),
    ],
)
def test_starlark_declines_an_expression(expression, cause):
    assert cause in evaluate(expression).declined


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ('load("http.star", "http")', "does not have http.star"),
        ('load("checks", "need")', "does not have checks"),
        ('load("re.star", "sub")', "does not have `sub`"),
        ("x = 1\nwhile x:\n  x = 0", "does not have `while`"),
        ("def f(a: int): pass", "type annotations"),
        ("x = (", "does not parse"),
        ('ctx.resource_list["items"] = [1]', "list of resources"),
    ],
)
def test_starlark_declines_a_script(source, cause):
    assert cause in run(starlark_run, script(source)).declined


@pytest.mark.parametrize(
    ("tag", "expression"),
    [
        ("v0.4.3", "abs(1)"),
        ("v0.4.3", "{} | {}"),
        ("v0.4", '"ab".removeprefix("a")'),
        ("latest", 'krmfn.match_gvk(item, "apps/v1", "A")'),
        ("v0.5.1", 'krmfn.match_gvk(item, "apps/v1", "A")'),
    ],
)
def test_starlark_declines_where_a_version_differs(tag, expression):
    assert evaluate(expression, tag=tag).declined
    assert evaluate(expression).code == 0


def test_a_script_that_fails_says_why_and_changes_nothing():
    done = run(starlark_run, script('ctx.resource_list["items"].pop()\nfail("not", "good")'))
    assert (done.code, done.declined, done.text, done.errors) == (1, "", ITEMS, "fail: not good")


def test_a_script_sees_aliases_and_merges_resolved_and_words_as_strings():
    items = "- kind: A # kept\n  one: &x {a: 1}\n  two: *x\n  three:\n    <<: *x\n    on: no\n"
    done = evaluate('[item["one"].pop("a"), item["three"]["a"], item["three"]["on"]]', items)
    expected = {"one": {}, "two": {"a": 1}, "three": {"a": 1, "on": "no"}, "out": [1, 1, "no"]}
    assert (done.items, "# kept" in done.text) == ([{"kind": "A"} | expected], True)


def test_a_script_can_move_a_time_or_a_map_of_numbers_but_not_read_it():
    items = "- at: 2001-02-03T04:05:06Z\n  ports: {80: web}\n"
    moved = evaluate('[item["at"], item["ports"]]', items)
    assert moved.items[0]["out"] == [moved.items[0]["at"], {80: "web"}]
    for reading in ('str(item["at"])', 'type(item["ports"])', '{80: "web"} == item["ports"]'):
        assert evaluate(reading, items).declined


LAUGHS = ", ".join(f"a{n + 1}: &n{n + 1} [{f'*n{n}, ' * 9}]" for n in range(9))


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ("a: 2001-02-03", "may spell `2001-02-03`"),
        ("a: .inf", "may spell `.inf`"),
        ("1.0: a", "may spell the key"),
        ("a: !mine b", "the tag !mine"),
        ("a: {b: 1, b: 2}", "a key twice"),
        ("a: &n [*n]", "the alias *n"),
        ("a: &n {b: 1}, c: {b: 2, <<: *n}", "not first"),
        (f"a0: &n0 x, {LAUGHS}", "aliases stand for over"),
    ],
)
def test_starlark_declines_resources_that_go_would_change(entries, cause):
    assert cause in evaluate("1", f"- {{{entries}}}\n").declined


def test_a_declined_call_goes_to_the_next_evaluator_or_says_why(tmp_path):
    configs = {
        "apiVersion": "config.porch.kpt.dev/v1alpha1",
        "kind": "FunctionConfig",
        "metadata": {"name": "apply-replacements"},
        "spec": {
            "image": "apply-replacements",
            "binaryExecutor": {"tags": ["v0.1.5"], "path": "a"},
        },
    }
    write_files(tmp_path, {"configs.yaml": json.dumps(configs)})
    real = {"a": "#!/bin/sh\necho real >&2\nexec grep -v refused\n"}
    flags = ("--backend=process", "--builtins", "--function-configs=configs.yaml")
    flags += ("--max-grpc-retries=0",)
    sure, unsure = (
        resource_list(put("x", "kind", select={"name": name}), item()) for name in ("a", "a.*")
    )
    with Porch(tmp_path, *flags, binaries=real) as runner:
        client, image = runner.client, "apply-replacements:v0.1.5"
        answered, passed_on = client.evaluate(image, sure), client.evaluate(image, unsure)
        assert (b'kind: "x"' in answered.resource_list, answered.log) == (True, b"")
        assert (passed_on.resource_list, passed_on.log) == (unsure, b"real\n")
        _, text = client.refusal(image, b"refused\n")
        assert "exited with code 1" in text
        assert "the builtin declined: the input is not a ResourceList" in text
        code, text = client.refusal("apply-replacements:v0.1", unsure)
        assert (code, "the builtin declined: whether Pod a is a target" in text) == (
            "INTERNAL",
            True,
        )
        for version in ({"Tag": "v0.1.1"}, {"Tag": "<0.1.2"}):
            assert "v0.1.1 has no" in client.refusal("apply-replacements", sure, **version)[1]
        assert client.evaluate("apply-replacements", sure, Tag=">=0.1.1") == answered
        # This overflows the stack of Rust's interpreter.
        deep = script("a = []\nfor _ in range(500000):\n  a = [a]\nprint(a)")
        _, text = client.refusal("starlark:v0.5", resource_list(deep, item()))
        assert "or configure a binary for it\n\nthe builtin failed" in text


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
    document = Document(text)
    edited = rewrite(document, document.value | {"edited": new}).text
    assert same(Document(edited).value, {"before": 420, "edited": new, "after": None})
    assert edited.startswith("# head\nbefore: 0644 # one\n")
    assert edited.endswith("after: ~ # two\n")
