---
- name: Give the node root's password
  ansible.builtin.import_tasks: password.yml

- name: Write the cluster secret
  ansible.builtin.copy:
    content: "{{ corelog_cluster_secret }}"
    dest: /etc/corelog/private/cluster-secret
    group: corelog
    mode: "0640"
  no_log: true

- name: Write the second cluster secret
  ansible.builtin.copy:
    content: "{{ corelog_second_cluster_secret }}"
    dest: /etc/corelog/private/second-cluster-secret
    group: corelog
    mode: "0640"
  no_log: true
  when: corelog_second_cluster_secret is defined

- name: Copy the certificates and the key
  ansible.builtin.copy:
    src: "{{ item.value }}"
    dest: /etc/corelog/private/{{ item.key }}
    group: corelog
    mode: "0640"
  diff: false
  with_dict:
    ca.crt: "{{ corelog_tls_ca }}"
    node.key: "{{ corelog_tls_key }}"
    node.crt: "{{ corelog_tls_cert }}"
  notify: Reload the certificates
