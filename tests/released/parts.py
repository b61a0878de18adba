"""What is observed, by the name of its golden file. Each is given an empty folder."""

from tests.released import chart, commands, config, containers, servers

PARTS = {
    "commands": commands.observe,
    "config": config.observe,
    "chart-values": chart.observe_values,
    "chart-objects": chart.observe_objects,
    "serve": servers.observe_serve,
    "fission": servers.observe_fission,
    "openwhisk": servers.observe_openwhisk,
    "porch": servers.observe_porch,
    "docker": containers.observe_docker,
    "kubernetes": containers.observe_kubernetes,
    "porch-pods": containers.observe_porch_pods,
}
