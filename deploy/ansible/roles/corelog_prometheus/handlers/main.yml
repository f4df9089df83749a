---
# A restart, since the signal for a reload would end a Prometheus that has only just started.
- name: Restart Prometheus
  ansible.builtin.systemd:
    name: prometheus
    state: restarted
