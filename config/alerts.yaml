# Example alert rules for Prometheus. docs/metrics.md explains each metric.
groups:
  - name: ottla-broker
    rules:
      - alert: OttlaPartitionsOffline
        expr: max(ottla_offline_partitions) > 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $value }} partitions have no leader"}
      - alert: OttlaNotOneController
        expr: sum(ottla_controller_active) != 1
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "{{ $value }} brokers are the controller; 0 is right only while a Kafka broker is"}
      - alert: OttlaNotRegistered
        expr: ottla_registered == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} has lost ZooKeeper"}
      - alert: OttlaStorageFailed
        expr: ottla_data_folder_online == 0 or ottla_log_offline == 1
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} has a folder or a log out of service"}
      - alert: OttlaUnderMinIsr
        expr: ottla_under_min_isr_partitions > 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $value }} partitions led by {{ $labels.instance }} refuse writes with acks=all"}
      - alert: OttlaTransactionStuck
        # Longer than transaction.max.timeout.ms allows by default.
        expr: ottla_oldest_transaction_age_seconds > 1200
        labels: {severity: critical}
        annotations: {summary: "A transaction cannot end; the log of {{ $labels.instance }} names the partition"}
      - alert: OttlaTransactionHanging
        expr: ottla_log_last_stable_offset < ottla_log_high_watermark and changes(ottla_log_last_stable_offset[5m]) == 0
        for: 20m
        labels: {severity: critical}
        annotations: {summary: "read_committed consumers of {{ $labels.topic }}-{{ $labels.partition }} are held back"}
      - alert: OttlaCertificateExpiring
        # A trust store may hold authorities that expired long ago, and that nobody misses.
        expr: >-
          ottla_certificate_expiry_seconds{store="keystore"} - time() < 14 * 86400
          or ottla_certificate_expiry_seconds{store="truststore"} - time() < 30 * 86400 > 0
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.subject }} in the {{ $labels.store }} of {{ $labels.instance }} is running out"}
      - alert: OttlaSettingsRefused
        expr: ottla_settings_refused == 1
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} has refused new settings, and may not start on them; its log says why"}
      - alert: OttlaZooKeeperSlow
        expr: histogram_quantile(0.9, rate(ottla_zookeeper_request_duration_seconds_bucket[10m])) > 1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "One {{ $labels.kind }} in ten from {{ $labels.instance }} waits over a second for ZooKeeper"}
      - alert: OttlaZooKeeperSessionLost
        expr: increase(ottla_zookeeper_lost_sessions_total[15m]) > 0
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} has lost its ZooKeeper session"}
      - alert: OttlaVersionsDiffer
        expr: count(group by (version) (ottla_build_info)) > 1 or count(group by (protocol, messages) (ottla_cluster_version_info)) > 1
        for: 6h
        labels: {severity: warning}
        annotations: {summary: "A rolling upgrade has not been finished"}
      - alert: OttlaRestarting
        expr: changes(process_start_time_seconds[30m]) > 2 and on (instance) ottla_build_info
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} keeps restarting"}
      - alert: OttlaFilesRunningOut
        expr: process_open_fds / process_max_fds > 0.7 and on (instance) ottla_build_info
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} is near its limit on open files"}
      - alert: OttlaUnderReplicated
        expr: ottla_under_replicated_partitions > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} partitions led by {{ $labels.instance }} lack a replica"}
      - alert: OttlaIsrFlapping
        expr: increase(ottla_isr_shrinks_total[30m]) > 10 and increase(ottla_isr_expansions_total[30m]) > 10
        labels: {severity: warning}
        annotations: {summary: "Followers of {{ $labels.instance }} keep falling out of sync"}
      - alert: OttlaSlowWrites
        expr: histogram_quantile(0.99, rate(ottla_request_duration_seconds_bucket{request="Produce"}[5m])) > 1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "One write in a hundred to {{ $labels.instance }} takes over a second"}
      - alert: OttlaCompactionFailed
        expr: ottla_log_compaction_failed == 1
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.topic }}-{{ $labels.partition }} is not being compacted"}
      - alert: OttlaThrottleLeftOn
        expr: ottla_throttle_bytes_per_second
        for: 1d
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} has had a {{ $labels.throttle }} throttle for a day; --verify lifts it"}
      - alert: OttlaLogMoveStuck
        expr: sum by (instance) (delta(ottla_log_move_remaining_bytes[30m])) >= 0
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "Moves between the log directories of {{ $labels.instance }} are not catching up"}
      - alert: OttlaClientThrottled
        expr: rate(ottla_client_throttled_milliseconds_total[5m]) > 500
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Client {{ $labels.client }} of {{ $labels.user }} waits for its quota half of the time"}
      - alert: OttlaGroupReadTwice
        expr: increase(ottla_unbridged_joins_total[10m]) > 0
        labels: {severity: critical}
        annotations: {summary: "Old and new consumers share a group with no bridge; the broker's log names it"}
      - alert: OttlaBridgeStranded
        expr: ottla_bridge_stranded_partitions > 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "Partitions of the bridged group {{ $labels.group }} have no reader"}
  - name: ottla-gateway
    rules:
      - alert: OttlaGatewayCutOff
        expr: ottla_gateway_kafka_reachable == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} cannot reach Kafka"}
      - alert: OttlaGatewayBrokerUnserved
        expr: ottla_gateway_unserved_brokers > 0
        labels: {severity: critical}
        annotations: {summary: "Clients of {{ $labels.instance }} cannot reach {{ $value }} brokers; its log says what to set"}
      - alert: OttlaGatewayZnodesStale
        expr: max(ottla_gateway_publisher) == 0 or max(ottla_gateway_znodes_held_back) == 1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Clients that use ZooKeeper do not see the cluster's changes"}
      - alert: OttlaGatewayUnheededZnodes
        expr: ottla_gateway_unheeded_znodes > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "An old tool has asked for a change in ZooKeeper; the log of {{ $labels.instance }} names it"}
      - alert: OttlaGatewayCertificateExpiring
        expr: ottla_gateway_certificate_expiry_seconds{store="keystore"} - time() < 14 * 86400
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.subject }} of {{ $labels.instance }} is running out"}
  - name: ottla-migrator
    rules:
      - alert: OttlaMigratorBlind
        expr: ottla_migrator_stores_readable == 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "The migrator cannot read ZooKeeper or the brokers"}
      - alert: OttlaMigrationError
        expr: ottla_migrator_group_finding{severity="error"} == 1
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "Group {{ $labels.group }} has the error {{ $labels.kind }}"}
      - alert: OttlaBridgeUnwatched
        expr: max by (group) (max_over_time(ottla_migrator_group_phase{phase="bridged"}[30m])) unless on (group) ottla_migrator_group_phase
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "No migrator reports the bridged group {{ $labels.group }}; if it had a holder, that may be down"}
      - alert: OttlaStoresApart
        expr: min_over_time(ottla_migrator_group_drift[10m]) > 0 and on (instance, group) ottla_migrator_group_phase{phase="dual"}
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "The stores of group {{ $labels.group }} have not agreed at any reading"}
      - alert: OttlaMirrorSlow
        expr: histogram_quantile(0.99, rate(ottla_migrator_mirror_delay_seconds_bucket[5m])) > 5
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Commits take over 5 s to reach {{ $labels.to }}"}
