# Prometheus's alert rules for svcnode. alerts_test.yml tests them.
groups:
  - name: svcnode
    rules:
      - alert: SvcnodeDown
        expr: up{job="svcnode"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer"
          description: "Run svcctl health on any node that is left."

      - alert: SvcnodeNodeOffline
        expr: svcnode_node_online == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} sees that {{ $labels.node }} is not online"
          description: "See status_detail in svcctl lsnode {{ $labels.node }}."

      - alert: SvcnodeCacheNotMirrored
        expr: svcnode_cache_mirrored == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is without its partner, and writes through"
          description: "See svcctl lsremedy 1007."

      - alert: SvcnodeEtcdUnusable
        expr: svcnode_etcd_usable == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot use etcd, so it could not take over"
          description: "See svcctl lsremedy 1008."

      - alert: SvcnodeCriticalEvent
        expr: svcnode_unfixed_events{severity="critical"} > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has the event {{ $labels.event_id }}"
          description: "Run svcctl health."

      - alert: SvcnodeWarningEvent
        expr: svcnode_unfixed_events{severity="warning"} > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has the event {{ $labels.event_id }}"
          description: "Run svcctl health."

      - alert: SvcnodeMdiskOffline
        expr: svcnode_mdisk_online == 0
        labels: {severity: critical}
        annotations:
          summary: "The mdisk {{ $labels.mdisk }} of {{ $labels.pool }} is offline"
          description: "See svcctl lsremedy 2001."

      - alert: SvcnodePathDown
        expr: svcnode_path_usable == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "A path to {{ $labels.mdisk }} cannot be used"
          description: "See svcctl lsremedy 2010."

      - alert: SvcnodeVdiskOffline
        expr: svcnode_vdisk_online == 0 and svcnode_vdisk_mapped == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The vdisk {{ $labels.vdisk }} is offline"
          description: "Run svcctl health."

      - alert: SvcnodeVdiskErrors
        expr: increase(svcnode_vdisk_errors_total[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Hosts' commands to {{ $labels.vdisk }} fail"
          description: "Run svcctl health."

      - alert: SvcnodeMdiskSlow
        expr: histogram_quantile(0.99, sum without (op) (rate(svcnode_mdisk_latency_seconds_bucket[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One in 100 commands to {{ $labels.mdisk }} takes over a second"
          description: "Compare its paths in svcctl lsmdiskpath {{ $labels.mdisk }}, and check the array."

      - alert: SvcnodePoolNearlyFull
        expr: >-
          svcnode_pool_free_bytes / svcnode_pool_capacity_bytes < 0.1
          and svcnode_pool_virtual_bytes > svcnode_pool_capacity_bytes - svcnode_pool_free_bytes
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pool }} has under 10% free, and thin vdisks that may grow"
          description: "See svcctl lsremedy 1021."

      - alert: SvcnodePoolFillsSoon
        expr: >-
          predict_linear(svcnode_pool_free_bytes[1h], 4 * 3600) < 0
          and svcnode_pool_virtual_bytes > svcnode_pool_capacity_bytes
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "At this rate {{ $labels.pool }} is full within four hours"
          description: "See svcctl lsremedy 1021."

      - alert: SvcnodeCopyOutOfSync
        expr: svcnode_copy_in_sync == 0 and delta(svcnode_copy_progress_ratio[30m]) <= 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Copy {{ $labels.copy }} of {{ $labels.vdisk }} is behind, and gets no further"
          description: "See svcctl lsremedy 3005."

      - alert: SvcnodeMigrationStalled
        expr: delta(svcnode_migration_progress_ratio[2h]) == 0 and svcnode_migration_paused == 0
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: "The migration of {{ $labels.vdisk }} gets no further"
          description: "See svcctl lsprogress."

      - alert: SvcnodeRemoteCopyInterrupted
        expr: svcnode_remote_copy_connected{role="primary"} == 0 and svcnode_remote_copy_running == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The remote copy {{ $labels.relationship }} is interrupted"
          description: "See svcctl lsremedy 3010."

      - alert: SvcnodeRemoteCopyLate
        expr: >-
          svcnode_remote_copy_age_seconds{role="primary"} > 2 * svcnode_remote_copy_period_seconds + 60
          and svcnode_remote_copy_running == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The far copy of {{ $labels.relationship }} is older than it should be"
          description: "See svcctl lsremedy 3011."
