---
- name: Reload the certificates
  ansible.builtin.systemd:
    name: corelog
    state: reloaded
