# For `promtool test rules`. The site "well" must raise nothing, and "ill" everything.
rule_files: [../../etc/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'up{job="relay", instance="well"}', values: 1x59 0 1x5 }
      - { series: 'relay_problems{instance="well", kind="link", level="warning"}', values: _x55 1x9 }
      - { series: 'relay_refusals_total{instance="well", reason="gap"}', values: 7x65 }
      - { series: 'relay_refusals_total{instance="well", reason="redundant"}', values: 0+9x65 }
      - { series: 'relay_feed_latency_seconds{instance="well", feed="idd.hds"}', values: 2x55 900x9 }
      - { series: 'relay_disk_free_bytes{instance="well"}', values: 100000-1x65 }
      - { series: 'relay_worker_restarts_total{instance="well", worker="ldm"}', values: 0x55 1x9 }
      - { series: 'up{job="relay", instance="ill"}', values: 1x55 0x9 }
      - { series: 'relay_problems{instance="ill", kind="disk", level="critical"}', values: _x55 1x9 }
      - { series: 'relay_problems{instance="ill", kind="quiet", level="warning"}', values: 1x65 }
      - { series: 'relay_refusals_total{instance="ill", reason="gap"}', values: 0x55 4x9 }
      - { series: 'relay_feed_latency_seconds{instance="ill", feed="idd.hds"}', values: 900x65 }
      - { series: 'relay_disk_free_bytes{instance="ill"}', values: 100000-1000x65 }
      - { series: 'relay_worker_restarts_total{instance="ill", worker="ldm"}', values: 0+1x65 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 60m
        exp_samples:
          - { labels: '{alertname="RelayDown", instance="ill"}', value: 1 }
          - { labels: '{alertname="RelayCritical", instance="ill"}', value: 1 }
          - { labels: '{alertname="RelayWarning", instance="ill"}', value: 1 }
          - { labels: '{alertname="RelayProductsLost", instance="ill"}', value: 1 }
          - { labels: '{alertname="RelayFeedLate", instance="ill"}', value: 1 }
          - { labels: '{alertname="RelayDiskFilling", instance="ill"}', value: 1 }
          - { labels: '{alertname="RelayServiceRestarting", instance="ill"}', value: 1 }
