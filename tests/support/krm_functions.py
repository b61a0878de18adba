"""KRM functions in real languages, each of which adds the label `by`."""

import os
import shutil
import sys
from pathlib import Path

import yaml

SDK = Path(sys.prefix, "tools/node_modules")
"""`make sdk` installs npm's kpt-functions here."""

LIST = b"""\
apiVersion: config.kubernetes.io/v1
kind: ResourceList
items:
- apiVersion: v1
  kind: ConfigMap
  metadata:
    name: a
    annotations: {config.kubernetes.io/path: a.yaml, config.kubernetes.io/index: "0"}
"""

NODE = """#!/usr/bin/env node
const { run, addLabel } = require("kpt-functions");
const label = (configs) => configs.getAll().forEach((each) => addLabel(each, "by", "node"));
label.usage = "";
run(label);
"""

PYTHON = """#!/usr/bin/env python3
import sys, yaml
resources = yaml.safe_load(sys.stdin)
for each in resources["items"]:
    each["metadata"]["labels"] = {"by": "python"}
yaml.safe_dump(resources, sys.stdout)
"""


def put_libraries_in(folder):
    """Beside the functions, which is all that their sandboxes see."""
    shutil.copytree(SDK, folder / "node_modules", symlinks=True)
    shutil.copytree(os.path.dirname(yaml.__file__), folder / "yaml")


def labelled_by(output):
    return yaml.safe_load(output)["items"][0]["metadata"]["labels"]["by"]
