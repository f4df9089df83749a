---
# Brings the package and the configuration to one node at a time, and restarts it. The first failure ends the run, so
# at most one node is down.
- name: Upgrade Corelog
  hosts: corelog
  become: true
  gather_facts: false
  serial: 1
  any_errors_fatal: true
  tasks:
    - name: Let the checks log in, also after root's password has changed
      ansible.builtin.import_role:
        name: corelog
        tasks_from: password
      when: not corelog_insecure

    - name: Make sure that the cluster can spare a node
      ansible.builtin.import_role:
        name: corelog
        tasks_from: whole

    - name: Put the package and the configuration in place
      ansible.builtin.import_role:
        name: corelog

    - name: Restart the node
      ansible.builtin.systemd:
        name: corelog
        state: restarted

    - name: Wait for the node
      ansible.builtin.import_role:
        name: corelog
        tasks_from: ready

    - name: Wait until it has caught up
      ansible.builtin.import_role:
        name: corelog
        tasks_from: whole
