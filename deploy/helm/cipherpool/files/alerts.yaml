# Series need the target labels `namespace` and `server`. A gauge that is read from a database is reported by each
# replica, so a rule takes its max and never its sum.
groups:
  - name: cipherpool-availability
    rules:
      - alert: CipherpoolRoleDown
        # A server without pods has no `up`, and one that never started has no `cipherpool_info`.
        expr: |
          group by (namespace, server) (
            last_over_time(cipherpool_info[6h]) or up{server=~"auth|keyserver|evaluator|aggregator-.+"}
          )
          unless on (namespace, server) up == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No replica of {{ $labels.server }} in {{ $labels.namespace }} answers."
          description: >-
            Its studies wait and lose nothing. Read its pods' events, and look for `cannot run` in their logs. If they
            are running, check that Prometheus can reach the monitor port and trusts the server's root.

      - alert: CipherpoolDatabaseDown
        expr: |
          min by (namespace, server, dependency) (cipherpool_dependency_up{dependency=~"database|key database"}) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.server }} in {{ $labels.namespace }} cannot reach its {{ $labels.dependency }}."
          description: >-
            A replica is not ready, and does no work. Start PostgreSQL, or check the URL, its certificate and its limit
            on connections. The replica recovers without a restart. Never restore a key database from a backup.

      - alert: CipherpoolRedisDown
        expr: min by (namespace, server) (cipherpool_dependency_up{dependency="redis"}) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.server }} in {{ $labels.namespace }} cannot reach Redis."
          description: >-
            No job is lost, but each replica runs one at a time and counts rates by itself. Start Redis, empty.

      - alert: CipherpoolGatewayUnreachable
        expr: min by (namespace, server) (cipherpool_dependency_up{dependency="gateway"}) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.server }} in {{ $labels.namespace }} cannot reach the gateway, or cannot log in."
          description: >-
            Its studies wait. Read the reason after `retrying` in its log. Check that the gateway is up, that its peer
            port can be reached, and that each side has the other among its peers.

      - alert: CipherpoolServerSilent
        expr: max by (namespace, server_role) (cipherpool_server_silence_seconds) > 120
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A server of the role {{ $labels.server_role }} is silent in {{ $labels.namespace }}."
          description: >-
            Its studies wait. Run `cipherpool status` for its name, and tell its operator. If it is gone for good, run
            `cipherpool revoke NAME`.

      - alert: CipherpoolStudyParked
        expr: max by (namespace, server) (cipherpool_parked_studies) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.server }} in {{ $labels.namespace }} cannot open a study."
          description: >-
            Nothing of it is deleted. Its log has the study's id and the reason after `study parked`. Run a release
            that can open it, or have its proposer cancel it.

      - alert: CipherpoolCertificateExpiring
        expr: min by (namespace, server) (cipherpool_certificate_expiry_seconds) - time() < 14 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The certificate of {{ $labels.server }} in {{ $labels.namespace }} has under 14 days left."
          description: >-
            Members cannot connect once it has expired. Renew it, or find why cert-manager has not. The gateway loads
            the new files at its next connection. If it logs `certificate not reloaded`, they are not a matching pair.

  - name: cipherpool-gateway
    rules:
      - alert: CipherpoolGatewayErrors
        # The other codes are the caller's mistakes.
        expr: |
          sum by (namespace) (rate(cipherpool_requests_total{code=~"error|unavailable"}[5m]))
          / sum by (namespace) (rate(cipherpool_requests_total[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The gateway in {{ $labels.namespace }} fails {{ $value | humanizePercentage }} of its requests."
          description: >-
            For the code `unavailable`, check its database. For `error`, its log has `request failed` with the place in
            the source: report that as a bug.

      - alert: CipherpoolGatewaySlow
        expr: |
          histogram_quantile(
            0.99, sum by (namespace, operation, le) (rate(cipherpool_request_seconds_bucket[5m]))
          ) > 2.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.operation }} in {{ $labels.namespace }} takes {{ $value | humanizeDuration }} at p99."
          description: >-
            If the gateway's pods are short of CPU, add replicas. Otherwise look at its database's disk and locks.

  - name: cipherpool-work
    rules:
      - alert: CipherpoolQueueOld
        expr: max by (namespace, server) (cipherpool_queue_age_seconds) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Jobs of {{ $labels.server }} in {{ $labels.namespace }} wait for {{ $value | humanizeDuration }}."
          description: >-
            If the queue dashboard shows every worker busy, add replicas or workers. If it shows them idle, read the
            server's log.

      - alert: CipherpoolOutboxStuck
        expr: max by (namespace, server) (cipherpool_outbox_depth) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The outbox of {{ $labels.server }} in {{ $labels.namespace }} has not been empty for 15 minutes."
          description: >-
            Read the reason after `message postponed` in its log. The gateway may be unreachable, or be limiting this
            server's rate.

      - alert: CipherpoolStepsCrashing
        # The counter appears with its first crashes already in it, and `increase` alone would miss those.
        expr: |
          sum by (namespace, server, step) (
            (cipherpool_steps_total{outcome="crashed"} unless cipherpool_steps_total{outcome="crashed"} offset 15m)
            or increase(cipherpool_steps_total{outcome="crashed"}[15m])
          ) >= 2
        labels: {severity: warning}
        annotations:
          summary: "The step {{ $labels.step }} keeps crashing on {{ $labels.server }} in {{ $labels.namespace }}."
          description: >-
            Five crashes of one job fail its study. Look for `step crashed` in the log, and for an out-of-memory kill:
            then raise the memory limit, or run fewer workers in a pod.

      - alert: CipherpoolStudyFailed
        # Unlike the counter of endings, this gauge is there before the first failure, and on every role.
        expr: max by (namespace) (delta(cipherpool_studies{status="failed"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "A study failed in {{ $labels.namespace }} in the last 15 minutes."
          description: >-
            Its members see the reason, and the server that failed it logs `study refused`. Once the cause is gone,
            `cipherpool study repeat` proposes it again.

      - alert: CipherpoolAgentCannotRead
        expr: max by (namespace, server) (cipherpool_agent_unreadable) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.server }} in {{ $labels.namespace }} cannot read the rows for a study that it allows."
          description: >-
            Its database or its files are away, or the rows do not fit the policy. `cipherpool agent check` with the
            study's id says why. The agent tries again by itself.

      - alert: CipherpoolReportsRejected
        # Each aggregator judges every report, so they are not added up.
        expr: |
          max by (namespace) (
            (sum by (namespace, server) (increase(cipherpool_reports_total{outcome="rejected"}[15m])) >= 100)
            / sum by (namespace, server) (increase(cipherpool_reports_total{outcome=~"valid|rejected"}[15m]))
          ) > 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The aggregators in {{ $labels.namespace }} reject {{ $value | humanizePercentage }} of the reports."
          description: >-
            Rejected reports are left out of the totals. A client is broken, or someone with a submission token is
            cheating. Tell the collections' proposers, whose results count the rejected reports.
