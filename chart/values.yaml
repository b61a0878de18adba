# Built from the Dockerfile. It is the server, and pods get their agent from it.
image: ""
imagePullPolicy: IfNotPresent
# Secrets of type dockerconfigjson. The server looks images up with the first.
imagePullSecrets: []

# `serve`, `porch` to be Porch's function runner, or `fission` to be Fission's executor and router.
# The functions run in this namespace. `openwhisk` is OpenWhisk's invoker.
mode: serve

fission:
  # The namespaces that hold the functions, in place of this one. Each gets a Role, a key and
  # NetworkPolicies. With the chart in Fission's namespace, Fission's Services can select it.
  namespaces: []
  # Set it if Fission, in this namespace, has networkPolicy.enabled. The servers then reach its
  # storage service, and their private ports admit only the pods that Fission's own admit.
  # Without Fission's policies, it would shut function pods out of the storage service.
  networkPolicy: false

# For `fission` it is 1, unless settings.executor-port is "off".
replicas: 2

# Where the functions are, for `serve`. Set one of these.
project:
  # A ConfigMap that holds the files. An edit to it is rolled out.
  configMap: ""
  # Or the files themselves, by name, from which the chart makes one.
  files: {}
  # Or an image that has them in `path`, and has `cp`.
  image: ""
  path: /project

# The Secrets that functions name with `from_kubernetes`. The server may read no others.
secrets: []

# Flags of the mode's command, without their dashes, such as {python-image: python:3.12-slim}.
settings: {}
# Further variables for the server, as in a pod's `env`.
env: []

# Laid over each function's pod. Its container is called `function`.
podTemplate: {}

openwhisk:
  # `docker` is an invoker per node, with the node's Docker. With `kubernetes` actions run as pods
  # in this namespace, and the next three values are not used.
  backend: docker
  dockerSocket: /var/run/docker.sock
  stateFolder: /var/lib/hotplate
  # So that containers' addresses can be reached.
  hostNetwork: true
  # A Secret with tls.crt, tls.key and ca.crt. Without it, /invoke is on loopback alone.
  tlsSecret: ""
  # With false, ca.crt is not needed, and whoever reaches the port can run any action.
  clientCertificates: true
  # Secrets to mount, by folder, such as {/conf: kafka-key-stores}.
  secretMounts: {}

# Seconds that calls get to finish when a server stops.
drainTimeout: 60

service:
  type: ClusterIP
  # By default 80, 9445 for `porch`, or 8080 for `openwhisk`.
  port: null

# Records and logs last as long as a server's pod, unless this gives each server a volume.
# Deploys, stored secrets, background calls and schedules need it, and `replicas: 1`.
persistence:
  enabled: false
  size: 2Gi
  storageClass: ""

metrics:
  # A ServiceMonitor, for the Prometheus Operator. The servers also have prometheus.io annotations.
  serviceMonitor: false
  # The labels by which your Prometheus selects it.
  labels: {}

# Lets only the servers reach functions, and functions with `network: none` reach nothing. The
# servers make the policies for `network: public` and `allow` themselves, whatever this says.
networkPolicy:
  enabled: true

resources:
  requests: {cpu: 250m, memory: 256Mi}
nodeSelector: {}
tolerations: []
affinity: {}
