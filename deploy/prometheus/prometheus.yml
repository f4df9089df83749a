# A Prometheus configuration for one cluster. The rules and the dashboard need the job's name and the `cluster` label.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: corelog
    # Leave these out for nodes without TLS. Each target must be a name or an address in its node's certificate.
    scheme: https
    tls_config:
      ca_file: corelog-ca.crt
    # The token of a user who may describe the cluster: see docs/guide/security.md. Nodes without logins need none.
    authorization:
      credentials_file: corelog-token
    static_configs:
      # The admin port of every node. It must listen on an address that Prometheus reaches.
      - targets: ["node1.example:7402", "node2.example:7402", "node3.example:7402"]
        labels:
          cluster: main
