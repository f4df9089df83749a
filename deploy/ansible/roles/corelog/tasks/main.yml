---
- name: Check the variables
  ansible.builtin.assert:
    that:
      - corelog_package is defined
      - corelog_address is defined
      - corelog_founders | default([]) | length > 0
      - corelog_founders | difference(groups['corelog']) | length == 0
      - groups['corelog'] | map('extract', hostvars, 'corelog_node_id') | map('int') | unique | length
        == groups['corelog'] | length
    fail_msg: >-
      Give -e corelog_package=/path/to/corelog.deb. In the inventory, give each host a corelog_address and its own
      corelog_node_id, and list some of the hosts in corelog_founders.
    quiet: true

- name: Check the secrets and the certificates
  ansible.builtin.assert:
    that:
      - corelog_root_password | default('') | string | length >= 8
      - corelog_cluster_secret | default('') | string | length >= 16
      - corelog_tls_ca is file and corelog_tls_cert is file and corelog_tls_key is file
    fail_msg: >-
      Give a corelog_root_password of at least 8 characters and a corelog_cluster_secret of at least 16. Make
      {{ corelog_tls_ca }}, {{ corelog_tls_cert }} and its key with `corelog cert`. docs/guide/deployment.md shows how.
    quiet: true
  when: not corelog_insecure

- name: Make a folder for the package
  ansible.builtin.file:
    path: /var/cache/corelog
    state: directory
    mode: "0755"

- name: Copy the package
  ansible.builtin.copy:
    src: "{{ corelog_package }}"
    dest: /var/cache/corelog/corelog.deb
    mode: "0644"

- name: Install the package
  ansible.builtin.apt:
    deb: /var/cache/corelog/corelog.deb
    allow_downgrade: true

- name: Make the data directory
  ansible.builtin.file:
    path: "{{ corelog_data_dir }}"
    state: directory
    owner: corelog
    group: corelog
    mode: "0700"

- name: Make a folder for the unit's drop-in
  ansible.builtin.file:
    path: /etc/systemd/system/corelog.service.d
    state: directory
    mode: "0755"

- name: Let the service write to the data directory
  ansible.builtin.template:
    src: data-dir.conf.j2
    dest: /etc/systemd/system/corelog.service.d/data-dir.conf
    mode: "0644"

- name: Reload the units
  ansible.builtin.systemd:
    daemon_reload: true

- name: Put the secrets and the certificates in place
  ansible.builtin.import_tasks: security.yml
  when: not corelog_insecure

- name: Write the configuration
  ansible.builtin.template:
    src: corelog.toml.j2
    dest: /etc/corelog/corelog.toml
    mode: "0644"
    validate: /usr/bin/corelog serve --check --config %s

- name: Remove a second cluster secret that is no longer accepted
  ansible.builtin.file:
    path: /etc/corelog/private/second-cluster-secret
    state: absent
  when: corelog_second_cluster_secret is not defined
