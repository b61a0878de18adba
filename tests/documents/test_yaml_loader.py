from dataclasses import replace

import pytest
import yaml

from hotplate.documents.typed import Scalar
from hotplate.documents.yaml_loader import YamlOptions, read_yaml
from hotplate.model.errors import SetupError
from tests.support.files import write_files


@pytest.fixture(params=[YamlOptions(), YamlOptions(parser=yaml.SafeLoader)], ids=["C", "Python"])
def load(request, tmp_path):
    def load(text, **options):
        file = write_files(tmp_path, {"f.yaml": text}) / "f.yaml"
        return read_yaml(file, replace(request.param, **options))

    return load


@pytest.mark.parametrize(
    "text",
    [
        "a: [1, -2.5, true, null, '1', !!str 2, ! 3, x]\n---\n---\n- {}",
        "{a: 1, a: 2}",
        "- &a {x: 1}\n- &b {x: 2, y: 2}\n- {<<: [*a, *b], z: 3}\n- {<<: *a, <<: *b}\n- {x: 3, <<: *a}",
    ],
)
def test_values_are_those_of_pyyaml(load, text):
    assert [node.value for node in load(text)] == list(yaml.safe_load_all(text))


def test_a_scalar_keeps_its_text_where_its_value_would_lose_it(load):
    [node] = load("{1: 0755, no: no, day: 2020-13-45, hex: 0x_}")
    scalars = {"1": Scalar("0755", 0o755), "no": Scalar("no", False)}
    assert node.value == scalars | {"day": "2020-13-45", "hex": "0x_"}


def test_a_path_leads_to_the_line_of_its_key(load):
    [node] = load("a:\n  b: 1\n  c:\n    - x")
    paths = [(), ("a", "b"), ("a", "c", 0), ("a", "missing")]
    assert [node.find(path)[0].line for path in paths] == [1, 2, 3, 1]


LAUGHS = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(20))
REFUSED = {
    "aliases": (LAUGHS, {}, "8: too many values"),
    "cycle": ("&a [*a]", {}, "1: too many values"),
    "anchor": ("&a x\n---\n*a", {}, "3: there is no anchor"),
    "depth": ("[" * 70 + "]" * 70, {}, "1: .*the limit is 64 levels"),
    "written": ("a: b\nc: d", {"max_written": 4}, "2: the file has over 4 keys"),
    "list": ("[a, b, c]", {"max_list": 2}, "1: this list has over 2 items"),
    "tag": ("a: !secret b", {}, "1: YAML reads !secret as a tag"),
    "bare tag": ("a: ! b", {"strict": True}, "1: YAML reads ! as a tag"),
    "repeat": ("a: 1\na: 2", {"strict": True}, "2: 'a' is set already, on line 1"),
    "syntax": ("a:\n\tb: 1", {}, "2: this is not valid YAML.*column 1; indent with spaces"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_refusal_names_the_file_and_the_line(load, case):
    text, options, message = REFUSED[case]
    with pytest.raises(SetupError, match=f"f.yaml:{message}"):
        load(text, **options)
