---
# The inventory gives corelog_node_id, corelog_address and corelog_founders.
# The command line gives corelog_package, the absolute path of the .deb on the machine that runs Ansible.
# A vault or a file gives corelog_root_password and corelog_cluster_secret, and during a rotation
# corelog_second_cluster_secret.

# PEM files on the machine that runs Ansible, as `corelog cert` names them. Ansible Vault may have encrypted them.
corelog_certificates: "{{ inventory_dir }}/corelog-certs"
corelog_tls_ca: "{{ corelog_certificates }}/ca.crt"
corelog_tls_cert: "{{ corelog_certificates }}/{{ inventory_hostname }}.crt"
corelog_tls_key: "{{ corelog_certificates }}/{{ inventory_hostname }}.key"

# No logins and no TLS: whoever reaches a port can do anything. Decide this before the first start.
corelog_insecure: false

corelog_data_dir: /var/lib/corelog
corelog_client_port: 7400
corelog_peer_port: 7401
corelog_admin_port: 7402
# A number, such as 9092, turns the Kafka port on.
corelog_kafka_port: null

# Where the ports are bound. A name means every IPv4 interface, because a host often resolves its own name to loopback.
corelog_listen_host: "{{ corelog_address if corelog_address is match('[0-9.]+$|.*:') else '0.0.0.0' }}"

# Further keys of corelog.toml, such as {rack: east-1, memory: 16GiB}.
corelog_settings: {}

# How often, and how many seconds apart, to ask whether a node is ready or the cluster is whole, before giving up.
corelog_wait_tries: 300
corelog_wait_pause: 2
