# promtool test rules alerts.test.yml
#
# In each test the cluster `well` must stay quiet, and the cluster `ill` must fire.
rule_files:
  - alerts.yml
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - series: 'up{job="corelog",cluster="well",instance="a"}'
        values: 1x60
      - series: 'up{job="corelog",cluster="ill",instance="a"}'
        values: 0x60
    alert_rule_test:
      - alertname: CorelogNodeDown
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: critical, cluster: ill, instance: a, job: corelog}
            exp_annotations: {summary: "a does not answer scrapes"}

  - interval: 1m
    input_series:
      - series: 'corelog_ready{cluster="well",instance="a"}'
        values: 1x60
      - series: 'corelog_ready{cluster="ill",instance="a"}'
        values: 0x60
    alert_rule_test:
      - alertname: CorelogNodeNotReady
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: ill, instance: a}
            exp_annotations: {summary: "a is recovering or knows no metadata leader"}

  - interval: 1m
    input_series:
      - series: 'process_start_time_seconds{job="corelog",cluster="well",instance="a"}'
        values: 5x20 9x39
      - series: 'process_start_time_seconds{job="corelog",cluster="ill",instance="a"}'
        values: 5+1x60
    alert_rule_test:
      - alertname: CorelogNodeRestarting
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: ill, instance: a, job: corelog}
            exp_annotations: {summary: "a keeps restarting"}

  - interval: 1m
    input_series:
      - series: 'corelog_metadata_has_leader{cluster="well",instance="a"}'
        values: 1x60
      - series: 'corelog_metadata_has_leader{cluster="ill",instance="a"}'
        values: 0x60
    alert_rule_test:
      - alertname: CorelogNoMetadataLeader
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: critical, cluster: ill}
            exp_annotations: {summary: "Cluster ill has no metadata leader"}

  - interval: 1m
    input_series:
      - series: 'corelog_cluster_partitions{cluster="well",instance="a"}'
        values: 9x60
      - series: 'corelog_shard_leaders{shard="0",cluster="well",instance="a"}'
        values: 5x60
      - series: 'corelog_shard_leaders{shard="1",cluster="well",instance="a"}'
        values: 4x60
      - series: 'corelog_cluster_partitions{cluster="ill",instance="a"}'
        values: 9x60
      - series: 'corelog_shard_leaders{shard="0",cluster="ill",instance="a"}'
        values: 5x60
      - series: 'corelog_shard_leaders{shard="1",cluster="ill",instance="a"}'
        values: 3x60
    alert_rule_test:
      - alertname: CorelogLeaderlessPartitions
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: critical, cluster: ill}
            exp_annotations: {summary: "Cluster ill has partitions that no scraped node leads"}

  - interval: 1m
    input_series:
      - series: 'corelog_under_replicated_partitions{cluster="well",instance="a"}'
        values: 0x35 4x5 0x20
      - series: 'corelog_under_replicated_partitions{cluster="ill",instance="a"}'
        values: 4x60
    alert_rule_test:
      - alertname: CorelogUnderReplicatedPartitions
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: ill}
            exp_annotations: {summary: "Cluster ill has partitions with too few replicas in sync"}

  - interval: 1m
    input_series:
      - series: 'corelog_shard_unlinked_nodes{shard="0",cluster="well",instance="a"}'
        values: 0x60
      - series: 'corelog_shard_unlinked_nodes{shard="0",cluster="ill",instance="a"}'
        values: 1x60
    alert_rule_test:
      - alertname: CorelogNodesUnlinked
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: ill, instance: a}
            exp_annotations: {summary: "a cannot reach another node"}

  - interval: 1m
    input_series:
      - series: 'corelog_elections_total{cluster="well",instance="a"}'
        values: 0x20 9000x39
      - series: 'corelog_elections_total{cluster="ill",instance="a"}'
        values: 0+3x60
    alert_rule_test:
      - alertname: CorelogElectionsGoOn
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: ill}
            exp_annotations: {summary: "Leaders in cluster ill keep changing"}

  - interval: 1m
    input_series:
      - series: 'corelog_shard_up{shard="1",cluster="well",instance="a"}'
        values: 0x60
      - series: 'corelog_ready{cluster="well",instance="a"}'
        values: 0x60
      - series: 'corelog_shard_up{shard="1",cluster="ill",instance="a"}'
        values: 0x60
      - series: 'corelog_ready{cluster="ill",instance="a"}'
        values: 1x60
    alert_rule_test:
      - alertname: CorelogShardStuck
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: critical, cluster: ill, instance: a, shard: "1"}
            exp_annotations: {summary: "Shard 1 of a does not answer"}

  - interval: 1m
    input_series:
      - series: 'corelog_shard_cpu_seconds_total{shard="1",cluster="well",instance="a"}'
        values: 0+30x60
      - series: 'corelog_shard_cpu_seconds_total{shard="1",cluster="ill",instance="a"}'
        values: 0+58x60
    alert_rule_test:
      - alertname: CorelogShardSaturated
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: ill, instance: a, shard: "1"}
            exp_annotations: {summary: "Shard 1 of a uses its whole core"}

  - interval: 1m
    input_series:
      - series: 'corelog_shard_queue_bytes{shard="1",queue="produce",cluster="well",instance="a"}'
        values: 50x60
      - series: 'corelog_shard_queue_limit_bytes{shard="1",queue="produce",cluster="well",instance="a"}'
        values: 100x60
      - series: 'corelog_shard_queue_bytes{shard="1",queue="produce",cluster="ill",instance="a"}'
        values: 95x60
      - series: 'corelog_shard_queue_limit_bytes{shard="1",queue="produce",cluster="ill",instance="a"}'
        values: 100x60
    alert_rule_test:
      - alertname: CorelogQueueNearlyFull
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: ill, instance: a, shard: "1", queue: produce}
            exp_annotations: {summary: "The produce queue of shard 1 on a is at its budget"}

  - interval: 1m
    input_series:
      - series: 'corelog_request_errors_total{operation="Produce",code="Overloaded",cluster="well",instance="a"}'
        values: 0+1x60
      - series: 'corelog_request_errors_total{operation="Produce",code="NotLeader",cluster="well",instance="a"}'
        values: 0+600x60
      - series: 'corelog_request_errors_total{operation="Produce",code="Overloaded",cluster="ill",instance="a"}'
        values: 0+600x60
      - series: 'corelog_request_errors_total{operation="Produce",code="NotLeader",cluster="ill",instance="a"}'
        values: 0+600x60
    alert_rule_test:
      - alertname: CorelogRequestsRefused
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: ill, instance: a, code: Overloaded}
            exp_annotations: {summary: "a keeps refusing requests with Overloaded"}

  - interval: 1m
    input_series:
      - series: 'corelog_disk_free_bytes{cluster="well",instance="a"}'
        values: 100000-10x60
      - series: 'corelog_disk_free_bytes{cluster="ill",instance="a"}'
        values: 100000-1000x60
    alert_rule_test:
      - alertname: CorelogDiskFillingUp
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: ill, instance: a}
            exp_annotations: {summary: "The disk of a will be full within four hours"}

  - interval: 1m
    input_series:
      - series: 'corelog_store_full{shard="0",cluster="well",instance="a"}'
        values: 0x60
      - series: 'corelog_store_full{shard="0",cluster="ill",instance="a"}'
        values: 1x60
    alert_rule_test:
      - alertname: CorelogDiskFull
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: critical, cluster: ill, instance: a}
            exp_annotations: {summary: "The disk of a takes no more records"}

  - interval: 1m
    input_series:
      - series: 'corelog_store_write_duration_seconds_bucket{le="0.25",cluster="well",instance="a"}'
        values: 0+100x60
      - series: 'corelog_store_write_duration_seconds_bucket{le="1.0",cluster="well",instance="a"}'
        values: 0+100x60
      - series: 'corelog_store_write_duration_seconds_bucket{le="+Inf",cluster="well",instance="a"}'
        values: 0+100x60
      - series: 'corelog_store_write_duration_seconds_bucket{le="0.25",cluster="ill",instance="a"}'
        values: 0+50x60
      - series: 'corelog_store_write_duration_seconds_bucket{le="1.0",cluster="ill",instance="a"}'
        values: 0+100x60
      - series: 'corelog_store_write_duration_seconds_bucket{le="+Inf",cluster="ill",instance="a"}'
        values: 0+100x60
    alert_rule_test:
      - alertname: CorelogDiskSlow
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: ill, instance: a}
            exp_annotations: {summary: "Durable writes on a are slow"}

  - interval: 1m
    input_series:
      - series: 'corelog_node_slow{cause="disk",cluster="well",instance="a"}'
        values: 0x36 1 0x22
      - series: 'corelog_node_slow{cause="disk",cluster="ill",instance="a"}'
        values: 1x36 0 1x22
    alert_rule_test:
      - alertname: CorelogNodeSlow
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: ill, instance: a, cause: disk}
            exp_annotations: {summary: "a gives up leading, since its disk is slow"}

  - interval: 1m
    input_series:
      - series: 'corelog_store_write_wait_seconds{shard="0",cluster="well",instance="a"}'
        values: 0.01x60
      - series: 'corelog_store_write_wait_seconds{shard="0",cluster="ill",instance="a"}'
        values: 0+60x60
    alert_rule_test:
      - alertname: CorelogDiskHangs
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: critical, cluster: ill, instance: a}
            exp_annotations: {summary: "A write on a does not complete"}

  - interval: 1m
    input_series:
      - series: 'corelog_store_damaged_entries_total{cluster="well",instance="a"}'
        values: 7x60
      - series: 'corelog_store_mended_sectors_total{cluster="well",instance="a"}'
        values: 0x60
      - series: 'corelog_store_damaged_entries_total{cluster="ill",instance="a"}'
        values: 0x60
      - series: 'corelog_store_mended_sectors_total{cluster="ill",instance="a"}'
        values: 0x20 1x39
    alert_rule_test:
      - alertname: CorelogDamageFound
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: ill, instance: a}
            exp_annotations: {summary: "The disk of a has returned damaged data"}

  - interval: 1m
    input_series:
      - series: 'corelog_damaged_replicas{cluster="well",instance="a"}'
        values: 0x60
      - series: 'corelog_damaged_replicas{cluster="ill",instance="a"}'
        values: 1x60
    alert_rule_test:
      - alertname: CorelogDamageNotRepaired
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: critical, cluster: ill, instance: a}
            exp_annotations: {summary: "a has damaged entries that no replica has replaced"}

  - interval: 1m
    input_series:
      - series: 'corelog_group_lag_records{group="billing",cluster="well",instance="a"}'
        values: 90000-1000x60
      - series: 'corelog_group_lag_records{group="billing",cluster="ill",instance="a"}'
        values: 0+1000x60
    alert_rule_test:
      - alertname: CorelogConsumerLagGrowing
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: ill, group: billing}
            exp_annotations: {summary: "Consumer group billing falls further behind"}

  - interval: 1m
    input_series:
      - series: 'corelog_skipped_records_total{shard="0",cluster="well",instance="a"}'
        values: 90x60
      - series: 'corelog_skipped_records_total{shard="0",cluster="ill",instance="a"}'
        values: 0x30 90x30
    alert_rule_test:
      - alertname: CorelogRecordsSkipped
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: ill, instance: a}
            exp_annotations: {summary: "a has deleted records that a consumer group had not committed"}

  - interval: 1m
    input_series:
      - series: 'process_open_fds{job="corelog",cluster="well",instance="a"}'
        values: 100x60
      - series: 'process_max_fds{job="corelog",cluster="well",instance="a"}'
        values: 1000x60
      - series: 'process_open_fds{job="corelog",cluster="ill",instance="a"}'
        values: 900x60
      - series: 'process_max_fds{job="corelog",cluster="ill",instance="a"}'
        values: 1000x60
    alert_rule_test:
      - alertname: CorelogOpenFilesNearLimit
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: ill, instance: a, job: corelog}
            exp_annotations: {summary: "a is running out of file descriptors"}

  - interval: 1m
    input_series:
      - series: 'corelog_log_dropped_lines_total{cluster="well",instance="a"}'
        values: 3x60
      - series: 'corelog_log_dropped_lines_total{cluster="ill",instance="a"}'
        values: 0+1x60
    alert_rule_test:
      - alertname: CorelogLogLinesDropped
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: ill, instance: a}
            exp_annotations: {summary: "a loses log lines"}

  - interval: 1m
    input_series:
      - series: 'corelog_shard_connections{cluster="well",instance="a",shard="0"}'
        values: 100x60
      - series: 'corelog_shard_connections_limit{cluster="well",instance="a"}'
        values: 1000x60
      - series: 'corelog_shard_connections{cluster="ill",instance="a",shard="0"}'
        values: 100x60
      - series: 'corelog_shard_connections{cluster="ill",instance="a",shard="1"}'
        values: 750x60
      - series: 'corelog_shard_connections_limit{cluster="ill",instance="a"}'
        values: 1000x60
    alert_rule_test:
      - alertname: CorelogConnectionsNearLimit
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: ill, instance: a}
            exp_annotations: {summary: "a will soon refuse connections"}

  # The clock of a test starts at 0. The values are 31 and 29 days, and then 8 and 6.
  - interval: 1m
    input_series:
      - series: 'corelog_certificate_expiry_timestamp_seconds{cluster="ill",instance="a",certificate="node"}'
        values: 2678400x60
      - series: 'corelog_certificate_expiry_timestamp_seconds{cluster="ill",instance="a",certificate="authority"}'
        values: 2505600x60
      - series: 'corelog_token_expiry_timestamp_seconds{cluster="well",instance="a"}'
        values: 691200x60
      - series: 'corelog_token_expiry_timestamp_seconds{cluster="ill",instance="a"}'
        values: 518400x60
      - series: 'corelog_token_expiry_timestamp_seconds{cluster="ill",instance="b"}'
        values: 518400x60
    alert_rule_test:
      - alertname: CorelogCertificateExpires
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: ill, instance: a, certificate: authority}
            exp_annotations: {summary: "The authority certificate of a has less than 30 days left"}
      - alertname: CorelogTokenExpires
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: ill}
            exp_annotations: {summary: "A token of cluster ill has less than 7 days left"}
