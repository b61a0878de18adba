"""The chart's values, and the objects that an upgrade has to find again."""

from pathlib import Path

import yaml

import hotplate
from tests.released.goldens import Facts
from tests.support.shipping import helm

_FORMS = {
    "serve": {"project": {"files": {"f.py": ""}}},
    "serve with a volume": {"replicas": 1, "persistence": {"enabled": True}},
    "porch": {"mode": "porch"},
    "fission": {"mode": "fission", "replicas": 1},
    "openwhisk": {"mode": "openwhisk"},
}


def observe_values(_):
    facts = Facts()
    for name, value in yaml.safe_load((_chart() / "values.yaml").read_text()).items():
        facts.note_values(name, value if isinstance(value, dict) and value else {"default": value})
    return facts


def observe_objects(_):
    facts = Facts()
    for form, values in _FORMS.items():
        rendered = helm("template", "own", _chart(), values=values | {"image": "i"})
        for item in filter(None, yaml.safe_load_all(rendered)):
            subject, spec = (
                f"{form}, {item['kind']} {item['metadata']['name']}",
                item.get("spec", {}),
            )
            facts.note_values(subject, {"label": item["metadata"].get("labels", {})})
            facts.note(subject, *(f"holds {key}" for key in item.get("data", ())))
            facts.note(subject, *(f"port {each['port']}" for each in spec.get("ports", ())))
            claims = spec.get("volumeClaimTemplates", ())
            facts.note(subject, *(f"volume {each['metadata']['name']}" for each in claims))
            if selector := spec.get("selector"):  # whole, since Kubernetes lets none be changed
                labels = selector.get("matchLabels", selector)
                facts.note(subject, f"selects {' '.join(sorted(map('='.join, labels.items())))}")
    return facts


def _chart():
    """That of the checkout which this interpreter has installed."""
    return Path(hotplate.__file__).parents[2] / "chart"
