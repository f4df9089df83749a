---
# The inventory gives corelog_node_id, corelog_address and corelog_founders.
# The command line gives corelog_package, the absolute path of the .deb on the machine that runs Ansible.

corelog_data_dir: /var/lib/corelog
corelog_client_port: 7400
corelog_peer_port: 7401
corelog_admin_port: 7402

# Where the ports are bound. A name means every IPv4 interface, because a host often resolves its own name to loopback.
corelog_listen_host: "{{ corelog_address if corelog_address is match('[0-9.]+$|.*:') else '0.0.0.0' }}"

# Further keys of corelog.toml, such as {rack: east-1, memory: 16GiB}.
corelog_settings: {}

# How often, and how many seconds apart, to ask whether a node is ready or the cluster is whole, before giving up.
corelog_wait_tries: 300
corelog_wait_pause: 2
