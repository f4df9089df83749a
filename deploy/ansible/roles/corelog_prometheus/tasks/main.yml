---
- name: Install Prometheus
  ansible.builtin.apt:
    name: prometheus
    install_recommends: false
    update_cache: "{{ corelog_prometheus_update_cache }}"

- name: Say where it listens, ahead of any other arguments
  ansible.builtin.replace:
    path: /etc/default/prometheus
    regexp: '^ARGS="(.*?)(?:--web\.listen-address[= ][^ "]+ ?(.*))?"$'
    replace: 'ARGS="--web.listen-address={{ corelog_prometheus_listen }} \1\2"'
  notify: Restart Prometheus

- name: Copy the alert rules
  ansible.builtin.copy:
    src: "{{ role_path }}/../../../prometheus/alerts.yml"
    dest: /etc/prometheus/corelog-alerts.yml
    mode: "0644"
    validate: promtool check rules %s
  notify: Restart Prometheus

- name: Copy the certificate of the nodes' CA
  ansible.builtin.copy:
    src: "{{ corelog_prometheus_ca }}"
    dest: /etc/prometheus/corelog-ca.crt
    mode: "0644"
  when: corelog_prometheus_secured
  notify: Restart Prometheus

- name: Give it a token for the metrics
  ansible.builtin.import_tasks: token.yml
  when: corelog_prometheus_secured

- name: Make the nodes its targets
  ansible.builtin.template:
    src: prometheus.yml.j2
    dest: /etc/prometheus/prometheus.yml
    mode: "0644"
    backup: true
    validate: promtool check config %s
  notify: Restart Prometheus

- name: Start Prometheus, now and at boot
  ansible.builtin.systemd:
    name: prometheus
    state: started
    enabled: true
