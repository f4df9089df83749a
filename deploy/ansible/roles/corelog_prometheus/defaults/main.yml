---
# The label `cluster`, by which the rules and the dashboard tell clusters apart.
corelog_prometheus_cluster: main

# The Alertmanagers that get the alerts, each as HOST:PORT. With none, alerts show only on Prometheus's own page.
corelog_prometheus_alertmanagers: []

# Whether to fetch the lists of packages before installing.
corelog_prometheus_update_cache: true
