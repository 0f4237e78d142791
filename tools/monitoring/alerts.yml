# Example alerts for Prometheus. Name this file under rule_files, and scrape each node's metrics.listen as job "soakfs".
groups:
  - name: soakfs
    rules:
      - alert: SoakfsCannotPublish
        expr: soakfs_errors > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The share refuses work that exists only on {{ $labels.instance }}. Run: soakfs status {{ $labels.mount }}"
      - alert: SoakfsQueueIsOld
        expr: soakfs_queue_age_seconds > 900
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Work under {{ $labels.mount }} has been queued on {{ $labels.instance }} for over 15 minutes. The share may hang."
      - alert: SoakfsIsDown
        expr: up{job="soakfs"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "soakfs does not answer on {{ $labels.instance }}. If the node is lost, run soakfs recover on another."
      - alert: SoakfsCacheDiskFails
        expr: soakfs_cache_failed_over > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Installs on {{ $labels.instance }} run at the share's speed. Run: soakfs status {{ $labels.mount }}"
      - alert: SoakfsConflict
        expr: delta(soakfs_conflicts[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Two nodes have changed one name. On {{ $labels.instance }}, run: soakfs status {{ $labels.mount }}"
      - alert: SoakfsShareIsSlow
        expr: >
          rate(soakfs_share_call_duration_seconds_sum[5m]) / rate(soakfs_share_call_duration_seconds_count[5m]) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Calls on {{ $labels.mount }} take {{ $value | humanizeDuration }} from {{ $labels.instance }}."
      - alert: SoakfsCacheIsFull
        expr: (soakfs_queue_bytes + soakfs_cache_local_bytes) / soakfs_cache_limit_bytes > 0.6
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Queued and local files fill the cache on {{ $labels.instance }}. To see whose, run: soakfs status {{ $labels.mount }}"
