# Prometheus alert rules for relay. Add this file to rule_files, and scrape each site under the job "relay":
#
#   scrape_configs:
#     - job_name: relay
#       authorization: {credentials_file: token.txt}    # from: relay web token prometheus --read '*' --status
#       static_configs:
#         - targets: ["127.0.0.1:7380"]
#
# The site judges its own health, so the first three rules cover all that `relay status` reports.
groups:
  - name: relay
    rules:
      - alert: RelayDown
        expr: up{job="relay"} == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "relayd at {{ $labels.instance }} is not answering."
          fix: "Start it, and see its log. If it is running, check the scrape's token."

      - alert: RelayCritical
        expr: relay_problems{level="critical"} > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} has a critical {{ $labels.kind }} problem."
          fix: "Run relay status there, which names the cause and the fix."

      - alert: RelayWarning
        expr: relay_problems{level="warning"} > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} has had a {{ $labels.kind }} problem for ten minutes."
          fix: "Run relay status there, which names the cause and the fix."

      - alert: RelayProductsLost
        expr: increase(relay_refusals_total{reason=~"gap|spool-full"}[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} has lost products ({{ $labels.reason }})."
          fix: "relay status says which. A larger queue_size upstream, or spool_size here, rides out longer outages."

      - alert: RelayFeedLate
        expr: relay_feed_latency_seconds > 300
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.feed }} reaches {{ $labels.instance }} more than five minutes late."
          fix: "Run relay doctor there, which tells a slow link from a wrong clock."

      - alert: RelayDiskFilling
        expr: predict_linear(relay_disk_free_bytes[1h], 6 * 3600) < 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "The disk of {{ $labels.instance }} will be full within six hours."
          fix: "Scour what the actions write, or lower the archive's max_size."

      - alert: RelayServiceRestarting
        expr: increase(relay_worker_restarts_total[15m]) > 3
        labels:
          severity: warning
        annotations:
          summary: "The {{ $labels.worker }} service of {{ $labels.instance }} keeps restarting."
          fix: "See relayd's log for its last words."
