# Example Prometheus rules, for `rule_files`. docs/metrics.md describes the metrics. Fit the thresholds to your team.
# They assume the scrape jobs `outpost-worker` and, with pods, `outpost-gateway`.
groups:
  - name: outpost-waits
    # Each worker reports the waits of its whole task queue, so these take the maximum and not the sum.
    rules:
      - alert: OutpostWaitsForAPerson
        expr: max by (task_queue, reason) (outpost_longest_wait_seconds{reason=~"approval|budget"}) > 3600
        labels: { severity: info }
        annotations:
          summary: A dispatch has waited {{ $value | humanizeDuration }} for {{ $labels.reason }}.
          remedy: Find it with `outpost-temporal list --phase awaiting_{{ $labels.reason }}`.
      - alert: OutpostWaitsForAHost
        expr: max by (task_queue) (outpost_longest_wait_seconds{reason="host"}) > 900
        labels: { severity: warning }
        annotations:
          summary: A dispatch has waited {{ $value | humanizeDuration }} for a host.
          remedy: Start the worker that is away, add a worker, or raise `capacity`.
      - alert: OutpostThrottled
        expr: max by (task_queue, reason) (outpost_waiting{reason=~"quota|rate_limit"}) > 10
        for: 30m
        labels: { severity: info }
        annotations:
          summary: "{{ $value }} dispatches are held up by a {{ $labels.reason }}."
          remedy: Raise the limit, or give the agent a `fallback`.
      - alert: OutpostStalled
        expr: outpost_longest_wait_seconds{reason="stalled"} > 600
        labels: { severity: warning }
        annotations:
          summary: A step on {{ $labels.instance }} has made no progress for {{ $value | humanizeDuration }}.
          remedy: The worker's log names the dispatch, and its status says why.

  - name: outpost-workers
    rules:
      - alert: OutpostNoWorker
        expr: absent(up{job="outpost-worker"} == 1)
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: No worker answers, so no dispatch moves and no wait is reported.
          remedy: Start a worker.
      - alert: OutpostSweepFails
        expr: increase(outpost_sweep_failures[5m]) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The sweep of {{ $labels.instance }} keeps failing, so a terminated dispatch's work may be unsaved.
          remedy: Look for "could not sweep" in the worker's log.
      - alert: OutpostStoreFails
        expr: increase(outpost_store_errors[2m]) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot use the store."
          remedy: Check the disk, or the bucket and its credentials. Dispatches go on by themselves afterwards.

  - name: outpost-gateway
    rules:
      - alert: OutpostGatewayAway
        expr: increase(outpost_gateway_unreachable[2m]) > 0 or up{job="outpost-gateway"} == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: The gateway does not answer ({{ $labels.instance }}), so CLIs cannot reach their models.
          remedy: Read the gateway's log. That of a worker's own is `gateway/log` in the state folder.
      - alert: OutpostGatewayRestarts
        expr: increase(outpost_gateway_restarts[30m]) > 2 or changes(outpost_gateway_start_time_seconds[30m]) > 2
        labels: { severity: warning }
        annotations:
          summary: The gateway of {{ $labels.instance }} keeps dying.
          remedy: Check its memory limit, and its log.
      - alert: OutpostGatewayRefuses
        # A spent budget is left out, since that refusal is the gateway's everyday work.
        expr: sum by (reason) (increase(outpost_gateway_refusals{reason!="budget"}[15m])) > 20
        labels: { severity: warning }
        annotations:
          summary: The gateway refuses many requests ({{ $labels.reason }}).
          remedy: For `egress`, the dispatches' `decision` events name the hosts.
      - alert: OutpostKeyRefused
        expr: sum(increase(outpost_gateway_upstream_errors{reason="key"}[10m])) > 0
        labels: { severity: critical }
        annotations:
          summary: A model's server refuses its key.
          remedy: Replace the key, and restart the workers and the fleet's gateway.
      - alert: OutpostModelFails
        expr: sum(increase(outpost_gateway_upstream_errors{reason=~"connection|server"}[5m])) > 5
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: A model's server keeps failing, or cannot be reached.
          remedy: Check the vendor's status and the proxy, or give the agent a `fallback`.
