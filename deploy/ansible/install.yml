---
# Installs, configures and starts the nodes. It never restarts one that runs: upgrade.yml does that, safely.
# A running node takes up new certificates.
- name: Install Corelog
  hosts: corelog
  become: true
  gather_facts: false
  any_errors_fatal: true
  tasks:
    - name: Put the package and the configuration in place
      ansible.builtin.import_role:
        name: corelog

    - name: Start the node, now and at boot
      ansible.builtin.systemd:
        name: corelog
        state: started
        enabled: true

    - name: Wait for the node
      ansible.builtin.import_role:
        name: corelog
        tasks_from: ready

- name: Monitor Corelog
  hosts: corelog_prometheus
  become: true
  gather_facts: false
  roles:
    - corelog_prometheus
