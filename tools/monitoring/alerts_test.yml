# promtool test rules alerts_test.yml
# Each check lists all that fire then, so a rule that fires in vain fails it too.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a node dies and returns
    interval: 1m
    input_series:
      - {series: 'up{job="svcnode", instance="b"}', values: 1 0x5 1x5}
      - {series: 'up{job="other", instance="c"}', values: 0x12}
      - {series: 'svcnode_node_online{node="b"}', values: 1 0x5 1x5}
      - {series: 'svcnode_cache_mirrored', values: 1 0x5 1x5}
      - {series: 'svcnode_etcd_usable', values: 1x3 0x2 1x5}
    promql_expr_test:
      - expr: sum without (alertstate, severity) (ALERTS{alertstate="firing"})
        eval_time: 1m
        exp_samples: []
      - expr: sum without (alertstate, severity) (ALERTS{alertstate="firing"})
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="SvcnodeDown", job="svcnode", instance="b"}', value: 1}
          - {labels: '{alertname="SvcnodeNodeOffline", node="b"}', value: 1}
          - {labels: '{alertname="SvcnodeCacheNotMirrored"}', value: 1}
          - {labels: '{alertname="SvcnodeEtcdUnusable"}', value: 1}
      - expr: sum without (alertstate, severity) (ALERTS{alertstate="firing"})
        eval_time: 8m
        exp_samples: []

  - name: a critical event pages at once, and a warning if it lasts
    interval: 1m
    input_series:
      - {series: 'svcnode_unfixed_events{event_id="4001", severity="critical"}', values: 0 1 0x12}
      - {series: 'svcnode_unfixed_events{event_id="1020", severity="warning"}', values: 0 1x13}
    promql_expr_test:
      - expr: sum without (alertstate, severity) (ALERTS{alertstate="firing"})
        eval_time: 1m
        exp_samples:
          - {labels: '{alertname="SvcnodeCriticalEvent", event_id="4001"}', value: 1}
      - expr: sum without (alertstate, severity) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples: []
      - expr: sum without (alertstate, severity) (ALERTS{alertstate="firing"})
        eval_time: 12m
        exp_samples:
          - {labels: '{alertname="SvcnodeWarningEvent", event_id="1020"}', value: 1}

  - name: an array dies under a mapped vdisk and an unmapped one
    interval: 1m
    input_series:
      - {series: 'svcnode_mdisk_online{mdisk="m"}', values: 1 0x5}
      - {series: 'svcnode_path_usable{mdisk="m"}', values: 1 0x5}
      - {series: 'svcnode_vdisk_online{vdisk="used"}', values: 1 0x5}
      - {series: 'svcnode_vdisk_mapped{vdisk="used"}', values: 1x6}
      - {series: 'svcnode_vdisk_online{vdisk="spare"}', values: 1 0x5}
      - {series: 'svcnode_vdisk_mapped{vdisk="spare"}', values: 0x6}
      - {series: 'svcnode_vdisk_errors_total{vdisk="used"}', values: 0 3+3x5}
      - {series: 'svcnode_vdisk_errors_total{vdisk="spare"}', values: 7x6}
    promql_expr_test:
      - expr: sum without (alertstate, severity) (ALERTS{alertstate="firing"})
        eval_time: 0m
        exp_samples: []
      - expr: sum without (alertstate, severity) (ALERTS{alertstate="firing"})
        eval_time: 4m
        exp_samples:
          - {labels: '{alertname="SvcnodeMdiskOffline", mdisk="m"}', value: 1}
          - {labels: '{alertname="SvcnodePathDown", mdisk="m"}', value: 1}
          - {labels: '{alertname="SvcnodeVdiskOffline", vdisk="used"}', value: 1}
          - {labels: '{alertname="SvcnodeVdiskErrors", vdisk="used"}', value: 1}

  - name: one mdisk is slow
    interval: 1m
    input_series:
      - {series: 'svcnode_mdisk_latency_seconds_bucket{mdisk="slow", op="read", le="0.262144"}', values: 0+90x20}
      - {series: 'svcnode_mdisk_latency_seconds_bucket{mdisk="slow", op="read", le="4.194304"}', values: 0+100x20}
      - {series: 'svcnode_mdisk_latency_seconds_bucket{mdisk="slow", op="read", le="+Inf"}', values: 0+100x20}
      - {series: 'svcnode_mdisk_latency_seconds_bucket{mdisk="quick", op="read", le="0.262144"}', values: 0+100x20}
      - {series: 'svcnode_mdisk_latency_seconds_bucket{mdisk="quick", op="read", le="4.194304"}', values: 0+100x20}
      - {series: 'svcnode_mdisk_latency_seconds_bucket{mdisk="quick", op="read", le="+Inf"}', values: 0+100x20}
    promql_expr_test:
      - expr: sum without (alertstate, severity) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples: []
      - expr: sum without (alertstate, severity) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="SvcnodeMdiskSlow", mdisk="slow"}', value: 1}

  - name: only a pool with thin vdisks can run out
    interval: 1m
    input_series:
      - {series: 'svcnode_pool_capacity_bytes{pool="thin"}', values: 1000x70}
      - {series: 'svcnode_pool_free_bytes{pool="thin"}', values: 200-2x70}
      - {series: 'svcnode_pool_virtual_bytes{pool="thin"}', values: 3000x70}
      - {series: 'svcnode_pool_capacity_bytes{pool="thick"}', values: 1000x70}
      - {series: 'svcnode_pool_free_bytes{pool="thick"}', values: 0x70}
      - {series: 'svcnode_pool_virtual_bytes{pool="thick"}', values: 1000x70}
    promql_expr_test:
      - expr: sum without (alertstate, severity) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: []
      - expr: sum without (alertstate, severity) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="SvcnodePoolFillsSoon", pool="thin"}', value: 1}
      - expr: sum without (alertstate, severity) (ALERTS{alertstate="firing"})
        eval_time: 65m
        exp_samples:
          - {labels: '{alertname="SvcnodePoolFillsSoon", pool="thin"}', value: 1}
          - {labels: '{alertname="SvcnodePoolNearlyFull", pool="thin"}', value: 1}

  - name: copies that move on or are paused raise nothing
    interval: 1m
    input_series:
      - {series: 'svcnode_copy_in_sync{vdisk="stuck"}', values: 0x130}
      - {series: 'svcnode_copy_progress_ratio{vdisk="stuck"}', values: 0.5x130}
      - {series: 'svcnode_copy_in_sync{vdisk="moving"}', values: 0x130}
      - {series: 'svcnode_copy_progress_ratio{vdisk="moving"}', values: 0+0.005x130}
      - {series: 'svcnode_migration_progress_ratio{vdisk="stuck"}', values: 0.5x130}
      - {series: 'svcnode_migration_paused{vdisk="stuck"}', values: 0x130}
      - {series: 'svcnode_migration_progress_ratio{vdisk="paused"}', values: 0.5x130}
      - {series: 'svcnode_migration_paused{vdisk="paused"}', values: 1x130}
    promql_expr_test:
      - expr: sum without (alertstate, severity) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: []
      - expr: sum without (alertstate, severity) (ALERTS{alertstate="firing"})
        eval_time: 125m
        exp_samples:
          - {labels: '{alertname="SvcnodeCopyOutOfSync", vdisk="stuck"}', value: 1}
          - {labels: '{alertname="SvcnodeMigrationStalled", vdisk="stuck"}', value: 1}

  - name: a link breaks under a running remote copy and a stopped one
    interval: 1m
    input_series:
      - {series: 'svcnode_remote_copy_running{relationship="running", role="primary"}', values: 1x20}
      - {series: 'svcnode_remote_copy_connected{relationship="running", role="primary"}', values: 1 0x19}
      - {series: 'svcnode_remote_copy_period_seconds{relationship="running", role="primary"}', values: 300x20}
      - {series: 'svcnode_remote_copy_age_seconds{relationship="running", role="primary"}', values: 0+60x20}
      - {series: 'svcnode_remote_copy_running{relationship="stopped", role="primary"}', values: 0x20}
      - {series: 'svcnode_remote_copy_connected{relationship="stopped", role="primary"}', values: 1 0x19}
      - {series: 'svcnode_remote_copy_period_seconds{relationship="stopped", role="primary"}', values: 300x20}
      - {series: 'svcnode_remote_copy_age_seconds{relationship="stopped", role="primary"}', values: 0+60x20}
    promql_expr_test:
      - expr: sum without (alertstate, severity) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="SvcnodeRemoteCopyInterrupted", relationship="running", role="primary"}', value: 1}
      - expr: sum without (alertstate, severity) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="SvcnodeRemoteCopyInterrupted", relationship="running", role="primary"}', value: 1}
          - {labels: '{alertname="SvcnodeRemoteCopyLate", relationship="running", role="primary"}', value: 1}
