# Alerts for Corelog. They expect the job `corelog` and a `cluster` label on each target, as in prometheus.yml.
groups:
  - name: corelog
    rules:
      - alert: CorelogNodeDown
        expr: up{job="corelog"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes"

      - alert: CorelogNodeNotReady
        expr: corelog_ready == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is recovering or knows no metadata leader"

      - alert: CorelogNodeRestarting
        expr: changes(process_start_time_seconds{job="corelog"}[30m]) > 2
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps restarting"

      - alert: CorelogNoMetadataLeader
        expr: max by (cluster) (corelog_metadata_has_leader) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Cluster {{ $labels.cluster }} has no metadata leader"

      - alert: CorelogLeaderlessPartitions
        expr: max by (cluster) (corelog_cluster_partitions) - sum by (cluster) (corelog_shard_leaders) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Cluster {{ $labels.cluster }} has partitions that no scraped node leads"

      - alert: CorelogUnderReplicatedPartitions
        expr: sum by (cluster) (corelog_under_replicated_partitions) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Cluster {{ $labels.cluster }} has partitions with too few replicas in sync"

      - alert: CorelogNodesUnlinked
        expr: max by (cluster, instance) (corelog_shard_unlinked_nodes) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot reach another node"

      - alert: CorelogNodeSlow
        expr: max by (cluster, instance, cause) (max_over_time(corelog_node_slow[5m])) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} gives up leading, since its {{ $labels.cause }} is slow"

      - alert: CorelogElectionsGoOn
        expr: sum by (cluster) (rate(corelog_elections_total[5m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Leaders in cluster {{ $labels.cluster }} keep changing"

      - alert: CorelogShardStuck
        expr: corelog_shard_up == 0 and on (cluster, instance) corelog_ready == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Shard {{ $labels.shard }} of {{ $labels.instance }} does not answer"

      - alert: CorelogShardSaturated
        expr: rate(corelog_shard_cpu_seconds_total[5m]) > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Shard {{ $labels.shard }} of {{ $labels.instance }} uses its whole core"

      - alert: CorelogQueueNearlyFull
        expr: corelog_shard_queue_bytes / corelog_shard_queue_limit_bytes > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.queue }} queue of shard {{ $labels.shard }} on {{ $labels.instance }} is at its budget"

      - alert: CorelogRequestsRefused
        expr: |
          sum by (cluster, instance, code) (
            rate(corelog_request_errors_total{code=~"Overloaded|Unavailable|OutcomeUnknown|DiskFull|Damaged"}[5m])
          ) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps refusing requests with {{ $labels.code }}"

      - alert: CorelogDiskFillingUp
        expr: predict_linear(corelog_disk_free_bytes[1h], 4 * 3600) < 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The disk of {{ $labels.instance }} will be full within four hours"

      - alert: CorelogDiskFull
        expr: max by (cluster, instance) (corelog_store_full) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The disk of {{ $labels.instance }} takes no more records"

      - alert: CorelogDiskSlow
        expr: histogram_quantile(0.99, rate(corelog_store_write_duration_seconds_bucket[5m])) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Durable writes on {{ $labels.instance }} are slow"

      - alert: CorelogDiskHangs
        expr: max by (cluster, instance) (corelog_store_write_wait_seconds) > 3
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "A write on {{ $labels.instance }} does not complete"

      - alert: CorelogDamageFound
        expr: |
          increase(corelog_store_damaged_entries_total[1h]) > 0
          or increase(corelog_store_mended_sectors_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The disk of {{ $labels.instance }} has returned damaged data"

      - alert: CorelogDamageNotRepaired
        expr: corelog_damaged_replicas > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has damaged entries that no replica has replaced"

      - alert: CorelogConsumerLagGrowing
        expr: |
          sum by (cluster, group) (corelog_group_lag_records) > 10000
          and
          sum by (cluster, group) (corelog_group_lag_records)
            > sum by (cluster, group) (corelog_group_lag_records offset 10m)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Consumer group {{ $labels.group }} falls further behind"

      - alert: CorelogRecordsSkipped
        expr: sum by (cluster, instance) (increase(corelog_skipped_records_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has deleted records that a consumer group had not committed"

      - alert: CorelogOpenFilesNearLimit
        expr: process_open_fds{job="corelog"} / process_max_fds > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is running out of file descriptors"

      - alert: CorelogConnectionsNearLimit
        expr: max by (cluster, instance) (corelog_shard_connections) / on (cluster, instance) corelog_shard_connections_limit > 0.7
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} will soon refuse connections"

      - alert: CorelogCertificateExpires
        expr: corelog_certificate_expiry_timestamp_seconds - time() < 30 * 86400
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.certificate }} certificate of {{ $labels.instance }} has less than 30 days left"

      - alert: CorelogTokenExpires
        expr: min by (cluster) (corelog_token_expiry_timestamp_seconds) - time() < 7 * 86400
        labels: {severity: warning}
        annotations:
          summary: "A token of cluster {{ $labels.cluster }} has less than 7 days left"

      - alert: CorelogLogLinesDropped
        expr: increase(corelog_log_dropped_lines_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} loses log lines"
