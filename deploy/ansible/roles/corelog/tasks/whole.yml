---
- name: Wait until every node is alive, and no partition lacks a leader or a replica
  ansible.builtin.command:
    argv: [corelog, cluster, status, --json, --timeout=10s, "--server={{ corelog_address }}:{{ corelog_client_port }}"]
  environment: "{{ {} if corelog_insecure else corelog_login }}"
  vars:
    # Only the names of files, since Ansible puts the environment on a command line.
    corelog_login:
      CORELOG_USER: root
      CORELOG_PASSWORD_FILE: /etc/corelog/private/root-password
      CORELOG_TLS_CA: /etc/corelog/private/ca.crt
      CORELOG_TLS_CERT: /etc/corelog/private/node.crt
      CORELOG_TLS_KEY: /etc/corelog/private/node.key
  register: corelog_status
  until:
    - corelog_status.rc == 0
    - (corelog_status.stdout | from_json).leaderless == 0
    - (corelog_status.stdout | from_json).under_replicated == 0
    - (corelog_status.stdout | from_json).nodes | rejectattr('alive') | list | length == 0
  retries: "{{ corelog_wait_tries }}"
  delay: "{{ corelog_wait_pause }}"
  changed_when: false
  check_mode: false
