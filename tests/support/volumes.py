"""A function that uses files as it is told, and storage for a cluster that has no provisioner."""

PROBE = """
import os, shutil, sqlite3, subprocess
def handler(request):
    try:
        return [eval(request.text)]
    except OSError as error:
        return [type(error).__name__]
def read(path):
    return open(path).read()
def write(path, text="x"):
    with open(path, "w") as file:
        file.write(text)
def sql(path, *statements):
    database = sqlite3.connect(path, timeout=60, isolation_level=None)
    try:
        return [database.execute(each).fetchall() for each in statements][-1]
    finally:
        database.close()
def find(name):
    tops = [f"/{each}" for each in ("function", ".hotplate/mounts", "tmp", "srv")]
    return [folder for top in tops for folder, _, files in os.walk(top) if name in files]
"""


def ask(server, name, expression):
    response = server.call(name, expression)
    assert response.status == 200, response.text
    return response.json()[0]


def provide_storage(namespace, folder, claim):
    """Makes a PersistentVolume of a folder for that claim alone, and returns its name."""
    name = f"{namespace.name}-{folder.name}"
    spec = {
        "capacity": {"storage": "1Gi"},
        "accessModes": ["ReadWriteOnce"],
        "hostPath": {"path": str(folder)},
        "claimRef": {"namespace": namespace.name, "name": claim},
    }
    namespace.apply({"kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec})
    return name
