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

# For `serve`: a new server gets traffic only once its functions have loaded and are as warm as
# before, so that a bad release stops the rollout.
requireFunctions: true

# For `serve`: a Secret with a PostgreSQL URL. Any number of replicas then share deploys, stored
# secrets, background calls, schedules and records, and `project` is optional.
database:
  secret: ""
  key: url

# For `serve`: a Secret with the keys that encrypt stored secrets, as in HOTPLATE_SECRET_KEYS.
secretKeys:
  secret: ""
  key: keys

# Secrets with tls.crt and tls.key. Only the servers mount a key.
tls:
  # For calls, in `serve` and `porch`. Functions call each other at RELEASE.NAMESPACE.svc.
  secret: ""
  # For the admin port. Prometheus expects the name RELEASE-admin.NAMESPACE.svc.
  adminSecret: ""
  # The entry of those Secrets that holds a private authority's certificate, such as ca.crt.
  # Functions get it as the file $HOTPLATE_CA, and the ServiceMonitor trusts it.
  caKey: ""

# For calls. The admin port is never published.
ingress:
  enabled: false
  className: ""
  annotations: {}
  # With none, any host.
  hosts: []
  paths: [/]
  # A Secret with which the Ingress serves TLS for those hosts.
  tlsSecret: ""
# For `serve`: the addresses or ranges whose forwarding headers are believed, such as those of the
# Ingress controller's pods.
trustedProxies: []

# The Secrets that functions name with `from_kubernetes`. The server may read no others.
secrets: []

# Flags of the mode's command, without their dashes, such as {python-image: python:3.12-slim}.
# They win over the chart's own values, such as drainTimeout and requireFunctions.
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
  # By default 80, 443 with tls.secret, 9445 for `porch`, or 8080 for `openwhisk`.
  port: null
  annotations: {}
  # `Local` keeps callers' addresses behind a LoadBalancer.
  externalTrafficPolicy: ""
  # For a NodePort or a LoadBalancer. By default Kubernetes picks one.
  nodePort: null
  # The ranges that a LoadBalancer admits. By default, all.
  loadBalancerSourceRanges: []

serviceAccount:
  annotations: {}

# Records and logs last as long as a server's pod, unless this gives each server a volume.
# Without a database, deploys, stored secrets, background calls and schedules need it, and
# `replicas: 1`.
persistence:
  enabled: false
  size: 2Gi
  storageClass: ""
  # The state folder's name on the volume, which is mounted at /state. Change it to serve a backup
  # that was restored beside it. By default, hotplate.
  folder: ""
  # Under OrderedReady a rollback does not replace a pod that never became ready. By default a
  # StatefulSet keeps its policy, and a new one gets Parallel if Helm can see its namespace.
  podManagementPolicy: ""

metrics:
  # prometheus.io annotations on the servers.
  annotations: true
  # A ServiceMonitor, for the Prometheus Operator.
  serviceMonitor: false
  # The labels by which your Prometheus selects it.
  labels: {}
  # Further fields of its endpoint, such as {interval: 15s}, or a `tlsConfig` of your own.
  endpoint: {}

# Lets only the servers reach functions, and functions with `network: none` reach nothing. The
# servers make the policies for `network: public` and `allow` themselves, whatever this says.
networkPolicy:
  enabled: true

# The server's container.
resources:
  requests: {cpu: 250m, memory: 256Mi}
# The containers that copy project.image and check a single server's release. By default they
# request 25m and 32Mi.
helperResources: {}
# Both containers of each function's pod, over what its `memory` and `cpu` give. With no `cpu`, they
# request 25m. A request is lowered to its limit. Porch's pods follow Porch's own template.
functionResources: {}

# The rest is for the servers' pods. Functions' pods have `podTemplate`.
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
# By default the servers prefer different nodes, and [] turns that off. A constraint with no
# labelSelector selects the servers.
topologySpreadConstraints: null
podLabels: {}
podAnnotations: {}
# Their keys replace those of the defaults, which meet the `restricted` standard as user 65534.
# Null removes one.
podSecurityContext: {}
securityContext: {}
extraVolumes: []
extraVolumeMounts: []

# For every object that the chart makes, and the servers' pods.
commonLabels: {}
commonAnnotations: {}
