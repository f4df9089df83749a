---
- name: Wait for /ready
  ansible.builtin.uri:
    url: "{{ 'http' if corelog_insecure else 'https' }}://{{ corelog_address }}:{{ corelog_admin_port }}/ready"
    ca_path: "{{ omit if corelog_insecure else '/etc/corelog/private/ca.crt' }}"
    use_proxy: false
    timeout: 5
  register: corelog_ready
  until: corelog_ready.status | default(0) == 200
  retries: "{{ corelog_wait_tries }}"
  delay: "{{ corelog_wait_pause }}"
  when: not ansible_check_mode
