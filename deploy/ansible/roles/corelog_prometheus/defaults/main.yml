---
# The label `cluster`, by which the rules and the dashboard tell clusters apart.
corelog_prometheus_cluster: main

# The Alertmanagers that get the alerts, each as HOST:PORT. With none, alerts show only on Prometheus's own page.
corelog_prometheus_alertmanagers: []

# The node on which its token is made. Whether the cluster is secured, and by which CA, follows that node's variables.
corelog_prometheus_node: "{{ groups['corelog'][0] }}"
corelog_prometheus_secured: "{{ not hostvars[corelog_prometheus_node].corelog_insecure | default(false) }}"
corelog_prometheus_ca: >-
  {{ hostvars[corelog_prometheus_node].corelog_tls_ca
     | default(hostvars[corelog_prometheus_node].corelog_certificates | default(inventory_dir ~ '/corelog-certs') ~ '/ca.crt') }}

# Where it listens. Its port has no login and shows the names of all topics and groups, so a secured cluster's is on loopback.
corelog_prometheus_listen: "{{ '127.0.0.1:9090' if corelog_prometheus_secured | bool else ':9090' }}"

# Whether to fetch the lists of packages before installing.
corelog_prometheus_update_cache: true
