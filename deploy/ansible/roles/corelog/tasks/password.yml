---
- name: Write root's password
  ansible.builtin.copy:
    content: "{{ corelog_root_password }}"
    dest: /etc/corelog/private/root-password
    group: corelog
    mode: "0640"
  no_log: true
