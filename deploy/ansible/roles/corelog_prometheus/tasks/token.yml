---
- name: Look at the token's file
  ansible.builtin.stat:
    path: /etc/prometheus/corelog-token
    get_checksum: false
  register: corelog_prometheus_file

- name: Make a token for a year, if there is none or it is half a year old
  when:
    - not corelog_prometheus_file.stat.exists or now().timestamp() - corelog_prometheus_file.stat.mtime > 182 * 86400
    - not ansible_check_mode
  vars:
    corelog_prometheus_host: "{{ hostvars[corelog_prometheus_node] }}"
    corelog_prometheus_name: "{{ inventory_hostname | regex_replace('[^A-Za-z0-9._-]', '-') }}"
  block:
    - name: Let the user prometheus see the cluster, and free the token's name
      ansible.builtin.command:
        argv: "{{ ['corelog'] + item.run }}"
      loop:
        - { run: [user, create, prometheus, --no-password], unless: already }
        - { run: [user, grant, prometheus, describe, --cluster] }
        - { run: [token, delete, "{{ corelog_prometheus_name }}", --user=prometheus], unless: has no token }
      delegate_to: "{{ corelog_prometheus_node }}"
      environment: &as_root
        CORELOG_SERVER: >-
          {{ corelog_prometheus_host.corelog_address }}:{{ corelog_prometheus_host.corelog_client_port | default(7400) }}
        CORELOG_USER: root
        CORELOG_PASSWORD_FILE: /etc/corelog/private/root-password
        CORELOG_TLS_CA: /etc/corelog/private/ca.crt
        CORELOG_TLS_CERT: /etc/corelog/private/node.crt
        CORELOG_TLS_KEY: /etc/corelog/private/node.key
      register: corelog_prometheus_step
      changed_when: corelog_prometheus_step.rc == 0
      failed_when:
        - corelog_prometheus_step.rc != 0
        - item.unless is not defined or item.unless not in corelog_prometheus_step.stderr

    - name: Create the token
      ansible.builtin.command:
        argv: [corelog, token, create, "{{ corelog_prometheus_name }}", --user=prometheus, --expires=365d]
      delegate_to: "{{ corelog_prometheus_node }}"
      environment: *as_root
      register: corelog_prometheus_token
      changed_when: true
      no_log: true

    - name: Write the token, which Prometheus reads at each scrape
      ansible.builtin.copy:
        content: "{{ corelog_prometheus_token.stdout }}"
        dest: /etc/prometheus/corelog-token
        group: prometheus
        mode: "0640"
      no_log: true
