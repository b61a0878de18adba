fission, ConfigMap own:
- holds pod-template.yaml
- label.app.kubernetes.io/instance = own
- label.app.kubernetes.io/name = hotplate
fission, Deployment own:
- label.app.kubernetes.io/instance = own
- label.app.kubernetes.io/name = hotplate
- selects app.kubernetes.io/instance=own app.kubernetes.io/name=hotplate
fission, NetworkPolicy own:
- label.app.kubernetes.io/instance = own
- label.app.kubernetes.io/name = hotplate
fission, NetworkPolicy own-offline:
- label.app.kubernetes.io/instance = own
- label.app.kubernetes.io/name = hotplate
fission, Role own:
- label.app.kubernetes.io/instance = own
- label.app.kubernetes.io/name = hotplate
fission, RoleBinding own:
- label.app.kubernetes.io/instance = own
- label.app.kubernetes.io/name = hotplate
fission, Secret own-key:
- holds key
- holds token
- label.app.kubernetes.io/instance = own
- label.app.kubernetes.io/name = hotplate
fission, Service own:
- label.app.kubernetes.io/instance = own
- label.app.kubernetes.io/name = hotplate
- port 80
- selects app.kubernetes.io/instance=own app.kubernetes.io/name=hotplate
fission, Service own-admin:
- label.app.kubernetes.io/instance = own
- label.app.kubernetes.io/name = hotplate
- port 8081
- selects app.kubernetes.io/instance=own app.kubernetes.io/name=hotplate
fission, Service own-internal:
- label.app.kubernetes.io/instance = own
- label.app.kubernetes.io/name = hotplate
- port 8887
- port 8889
- selects app.kubernetes.io/instance=own app.kubernetes.io/name=hotplate
fission, ServiceAccount own:
- label.app.kubernetes.io/instance = own
- label.app.kubernetes.io/name = hotplate
openwhisk, ConfigMap own:
- holds pod-template.yaml
- label.app.kubernetes.io/instance = own
- label.app.kubernetes.io/name = hotplate
openwhisk, Secret own-key:
- holds key
- holds token
- label.app.kubernetes.io/instance = own
- label.app.kubernetes.io/name = hotplate
openwhisk, Service own:
- label.app.kubernetes.io/instance = own
- label.app.kubernetes.io/name = hotplate
- port 8080
- port 8081
- selects app.kubernetes.io/instance=own app.kubernetes.io/name=hotplate
openwhisk, StatefulSet own:
- label.app.kubernetes.io/instance = own
- label.app.kubernetes.io/name = hotplate
- selects app.kubernetes.io/instance=own app.kubernetes.io/name=hotplate
porch, ConfigMap own:
- holds pod-template.yaml
- label.app.kubernetes.io/instance = own
- label.app.kubernetes.io/name = hotplate
porch, Deployment own:
- label.app.kubernetes.io/instance = own
- label.app.kubernetes.io/name = hotplate
- selects app.kubernetes.io/instance=own app.kubernetes.io/name=hotplate
porch, NetworkPolicy own:
- label.app.kubernetes.io/instance = own
- label.app.kubernetes.io/name = hotplate
porch, NetworkPolicy own-offline:
- label.app.kubernetes.io/instance = own
- label.app.kubernetes.io/name = hotplate
porch, PodDisruptionBudget own:
- label.app.kubernetes.io/instance = own
- label.app.kubernetes.io/name = hotplate
- selects app.kubernetes.io/instance=own app.kubernetes.io/name=hotplate
porch, Role own:
- label.app.kubernetes.io/instance = own
- label.app.kubernetes.io/name = hotplate
porch, RoleBinding own:
- label.app.kubernetes.io/instance = own
- label.app.kubernetes.io/name = hotplate
porch, Secret own-key:
- holds key
- holds token
- label.app.kubernetes.io/instance = own
- label.app.kubernetes.io/name = hotplate
porch, Service own:
- label.app.kubernetes.io/instance = own
- label.app.kubernetes.io/name = hotplate
- port 9445
- selects app.kubernetes.io/instance=own app.kubernetes.io/name=hotplate
porch, Service own-admin:
- label.app.kubernetes.io/instance = own
- label.app.kubernetes.io/name = hotplate
- port 8081
- selects app.kubernetes.io/instance=own app.kubernetes.io/name=hotplate
porch, ServiceAccount own:
- label.app.kubernetes.io/instance = own
- label.app.kubernetes.io/name = hotplate
serve with a volume, ConfigMap own:
- holds pod-template.yaml
- label.app.kubernetes.io/instance = own
- label.app.kubernetes.io/name = hotplate
serve with a volume, NetworkPolicy own:
- label.app.kubernetes.io/instance = own
- label.app.kubernetes.io/name = hotplate
serve with a volume, NetworkPolicy own-offline:
- label.app.kubernetes.io/instance = own
- label.app.kubernetes.io/name = hotplate
serve with a volume, Role own:
- label.app.kubernetes.io/instance = own
- label.app.kubernetes.io/name = hotplate
serve with a volume, RoleBinding own:
- label.app.kubernetes.io/instance = own
- label.app.kubernetes.io/name = hotplate
serve with a volume, Secret own-key:
- holds key
- holds token
- label.app.kubernetes.io/instance = own
- label.app.kubernetes.io/name = hotplate
serve with a volume, Service own:
- label.app.kubernetes.io/instance = own
- label.app.kubernetes.io/name = hotplate
- port 80
- selects app.kubernetes.io/instance=own app.kubernetes.io/name=hotplate
serve with a volume, Service own-admin:
- label.app.kubernetes.io/instance = own
- label.app.kubernetes.io/name = hotplate
- port 8081
- selects app.kubernetes.io/instance=own app.kubernetes.io/name=hotplate
serve with a volume, ServiceAccount own:
- label.app.kubernetes.io/instance = own
- label.app.kubernetes.io/name = hotplate
serve with a volume, StatefulSet own:
- label.app.kubernetes.io/instance = own
- label.app.kubernetes.io/name = hotplate
- selects app.kubernetes.io/instance=own app.kubernetes.io/name=hotplate
- volume state
serve, ConfigMap own:
- holds pod-template.yaml
- label.app.kubernetes.io/instance = own
- label.app.kubernetes.io/name = hotplate
serve, ConfigMap own-project:
- holds f.py
- label.app.kubernetes.io/instance = own
- label.app.kubernetes.io/name = hotplate
serve, Deployment own:
- label.app.kubernetes.io/instance = own
- label.app.kubernetes.io/name = hotplate
- selects app.kubernetes.io/instance=own app.kubernetes.io/name=hotplate
serve, NetworkPolicy own:
- label.app.kubernetes.io/instance = own
- label.app.kubernetes.io/name = hotplate
serve, NetworkPolicy own-offline:
- label.app.kubernetes.io/instance = own
- label.app.kubernetes.io/name = hotplate
serve, PodDisruptionBudget own:
- label.app.kubernetes.io/instance = own
- label.app.kubernetes.io/name = hotplate
- selects app.kubernetes.io/instance=own app.kubernetes.io/name=hotplate
serve, Role own:
- label.app.kubernetes.io/instance = own
- label.app.kubernetes.io/name = hotplate
serve, RoleBinding own:
- label.app.kubernetes.io/instance = own
- label.app.kubernetes.io/name = hotplate
serve, Secret own-key:
- holds key
- holds token
- label.app.kubernetes.io/instance = own
- label.app.kubernetes.io/name = hotplate
serve, Service own:
- label.app.kubernetes.io/instance = own
- label.app.kubernetes.io/name = hotplate
- port 80
- selects app.kubernetes.io/instance=own app.kubernetes.io/name=hotplate
serve, Service own-admin:
- label.app.kubernetes.io/instance = own
- label.app.kubernetes.io/name = hotplate
- port 8081
- selects app.kubernetes.io/instance=own app.kubernetes.io/name=hotplate
serve, ServiceAccount own:
- label.app.kubernetes.io/instance = own
- label.app.kubernetes.io/name = hotplate
