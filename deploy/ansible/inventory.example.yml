---
# Copy this file to inventory.yml and put in your machines. roles/corelog/defaults/main.yml has the other variables.
corelog:
  hosts:
    node1:
      ansible_host: 192.0.2.1
      corelog_node_id: 1
    node2:
      ansible_host: 192.0.2.2
      corelog_node_id: 2
    node3:
      ansible_host: 192.0.2.3
      corelog_node_id: 3
  vars:
    # The nodes that found the cluster. Add none to this list later: every other host joins.
    corelog_founders: [node1, node2, node3]
    # Where clients, peers and Prometheus reach a node: a name, an IPv4 address, or an IPv6 address in brackets.
    corelog_address: "{{ ansible_host }}"
    # Files beside this one. Or leave these two out, and give them in a file of Ansible Vault.
    corelog_root_password: "{{ lookup('file', inventory_dir ~ '/secrets/root-password') }}"
    corelog_cluster_secret: "{{ lookup('file', inventory_dir ~ '/secrets/cluster-secret') }}"

# Optional: a host that gets Debian's Prometheus, with the nodes as targets and the alert rules. The playbook replaces
# its prometheus.yml, so leave the group out if you run a Prometheus already.
corelog_prometheus:
  hosts:
    monitor:
      ansible_host: 192.0.2.10
