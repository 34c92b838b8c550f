# promtool test rules tests/deploy/alerts_test.yaml
# Each check lists all that is firing, so a case also shows that it sets off no other alert.
rule_files: [../../deploy/helm/cipherpool/files/alerts.yaml]
evaluation_interval: 1m

tests:
  - name: a healthy system, with refused callers, a blip, one crash, an old failure and a few bad reports
    interval: 1m
    input_series:
      - series: 'up{namespace="a", server="auth", pod="0"}'
        values: 1x60
      - series: 'cipherpool_info{namespace="a", server="auth", pod="0"}'
        values: 1x60
      - series: 'up{namespace="a", server="auth", pod="1"}'
        values: 0x60
      - series: 'cipherpool_dependency_up{namespace="a", server="evaluator", pod="0", dependency="database"}'
        values: 1x18 0 1x40
      - series: 'cipherpool_dependency_up{namespace="a", server="evaluator", pod="0", dependency="key database"}'
        values: 1x18 0 1x40
      - series: 'cipherpool_dependency_up{namespace="a", server="evaluator", pod="0", dependency="redis"}'
        values: 1x18 0 1x40
      - series: 'cipherpool_dependency_up{namespace="a", server="evaluator", pod="0", dependency="gateway"}'
        values: 1x18 0 1x40
      - series: 'cipherpool_server_silence_seconds{namespace="a", server="auth", pod="0", server_role="evaluator"}'
        values: 40x60
      - series: 'cipherpool_certificate_expiry_seconds{namespace="a", server="auth", pod="0"}'
        values: 2592000x60
      - series: 'cipherpool_requests_total{namespace="a", server="auth", pod="0", code="ok"}'
        values: 0+600x60
      - series: 'cipherpool_requests_total{namespace="a", server="auth", pod="0", code="forbidden"}'
        values: 0+600x60
      - series: 'cipherpool_requests_total{namespace="a", server="auth", pod="0", code="error"}'
        values: 0+6x60
      - series: 'cipherpool_request_seconds_bucket{namespace="a", server="auth", pod="0", operation="Post", le="0.1"}'
        values: 0+600x60
      - series: 'cipherpool_request_seconds_bucket{namespace="a", server="auth", pod="0", operation="Post", le="+Inf"}'
        values: 0+601x60
      - series: 'cipherpool_queue_age_seconds{namespace="a", server="evaluator", pod="0"}'
        values: 200x60
      - series: 'cipherpool_queue_age_seconds{namespace="a", server="evaluator", pod="1"}'
        values: 200x60
      - series: 'cipherpool_outbox_depth{namespace="a", server="evaluator", pod="0"}'
        values: 3x9 0 3x9 0 3x9 0 3x9 0x20
      - series: 'cipherpool_steps_total{namespace="a", server="evaluator", pod="0", step="add_slice", outcome="done"}'
        values: 0+60x60
      - series: 'cipherpool_steps_total{namespace="a", server="evaluator", pod="0", step="add_slice", outcome="crashed"}'
        values: _x10 1x50
      - series: 'cipherpool_studies{namespace="a", server="auth", pod="0", status="failed"}'
        values: 4x60
      - series: 'cipherpool_studies{namespace="a", server="auth", pod="1", status="failed"}'
        values: _x10 4x50
      - series: 'cipherpool_studies{namespace="a", server="auth", pod="0", status="released"}'
        values: 0+5x60
      - series: 'cipherpool_reports_total{namespace="a", server="aggregator-1", pod="0", outcome="valid"}'
        values: 0+1000x60
      - series: 'cipherpool_reports_total{namespace="a", server="aggregator-1", pod="0", outcome="rejected"}'
        values: 0+20x60
    promql_expr_test:
      - expr: &firing count without (alertstate) (ALERTS{alertstate="firing"})
        eval_time: 1m
        exp_samples: []
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[1h])', eval_time: 55m, exp_samples: []}

  - name: one server loses its pods and another never starts, while their namesakes elsewhere are up
    interval: 1m
    input_series:
      - series: 'up{namespace="a", server="notary", pod="0"}'
        values: 1 1 stale
      - series: 'cipherpool_info{namespace="a", server="notary", pod="0"}'
        values: 1 1 stale
      - series: 'up{namespace="a", server="evaluator", pod="0"}'
        values: 0x20
      - series: 'up{namespace="b", server="evaluator", pod="0"}'
        values: 1x20
      - series: 'up{namespace="a", server="not-ours", pod="0"}'
        values: 0x20
    promql_expr_test:
      - {expr: *firing, eval_time: 4m, exp_samples: []}
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - labels: '{alertname="CipherpoolRoleDown", severity="critical", namespace="a", server="notary"}'
            value: 1
          - labels: '{alertname="CipherpoolRoleDown", severity="critical", namespace="a", server="evaluator"}'
            value: 1

  - name: one replica loses its dependencies, and gets them back
    interval: 1m
    input_series:
      - series: 'cipherpool_dependency_up{namespace="a", server="evaluator", pod="0", dependency="database"}'
        values: 0x10 1x10
      - series: 'cipherpool_dependency_up{namespace="a", server="evaluator", pod="0", dependency="key database"}'
        values: 0x10 1x10
      - series: 'cipherpool_dependency_up{namespace="a", server="evaluator", pod="0", dependency="redis"}'
        values: 0x10 1x10
      - series: 'cipherpool_dependency_up{namespace="a", server="evaluator", pod="0", dependency="gateway"}'
        values: 0x10 1x10
      - series: 'cipherpool_dependency_up{namespace="a", server="evaluator", pod="1", dependency="database"}'
        values: 1x20
    promql_expr_test:
      - {expr: *firing, eval_time: 1m, exp_samples: []}
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - labels: '{alertname="CipherpoolDatabaseDown", severity="critical", namespace="a", server="evaluator", dependency="database"}'
            value: 1
          - labels: '{alertname="CipherpoolDatabaseDown", severity="critical", namespace="a", server="evaluator", dependency="key database"}'
            value: 1
          - labels: '{alertname="CipherpoolRedisDown", severity="warning", namespace="a", server="evaluator"}'
            value: 1
          - labels: '{alertname="CipherpoolGatewayUnreachable", severity="critical", namespace="a", server="evaluator"}'
            value: 1
      - {expr: *firing, eval_time: 12m, exp_samples: []}

  - name: a server falls silent
    interval: 1m
    input_series:
      - series: 'cipherpool_server_silence_seconds{namespace="a", server="auth", pod="0", server_role="keyserver"}'
        values: 0+60x20
      - series: 'cipherpool_server_silence_seconds{namespace="a", server="auth", pod="1", server_role="keyserver"}'
        values: 0+60x20
    promql_expr_test:
      - {expr: *firing, eval_time: 7m, exp_samples: []}
      - expr: *firing
        eval_time: 9m
        exp_samples:
          - labels: '{alertname="CipherpoolServerSilent", severity="warning", namespace="a", server_role="keyserver"}'
            value: 1

  - name: an upgrade parks a study, and going back resumes it
    interval: 1m
    input_series:
      - series: 'cipherpool_parked_studies{namespace="a", server="keyserver", pod="0"}'
        values: 0 1x10 0x5
    promql_expr_test:
      - {expr: *firing, eval_time: 4m, exp_samples: []}
      - expr: *firing
        eval_time: 8m
        exp_samples:
          - labels: '{alertname="CipherpoolStudyParked", severity="warning", namespace="a", server="keyserver"}'
            value: 1
      - {expr: *firing, eval_time: 14m, exp_samples: []}

  - name: a certificate comes within 14 days of its end, and is renewed
    interval: 1m
    input_series:
      - series: 'cipherpool_certificate_expiry_seconds{namespace="a", server="auth", pod="0"}'
        values: 1210200x30 7776000x10
    promql_expr_test:
      - {expr: *firing, eval_time: 20m, exp_samples: []}
      - expr: *firing
        eval_time: 28m
        exp_samples:
          - labels: '{alertname="CipherpoolCertificateExpiring", severity="warning", namespace="a", server="auth"}'
            value: 1
      - {expr: *firing, eval_time: 32m, exp_samples: []}

  - name: the gateway fails 8% of its requests, in two ways
    interval: 1m
    input_series:
      - series: 'cipherpool_requests_total{namespace="a", server="auth", pod="0", code="ok"}'
        values: 0+92x20
      - series: 'cipherpool_requests_total{namespace="a", server="auth", pod="0", code="error"}'
        values: 0+4x20
      - series: 'cipherpool_requests_total{namespace="a", server="auth", pod="0", code="unavailable"}'
        values: 0+4x20
    promql_expr_test:
      - {expr: *firing, eval_time: 4m, exp_samples: []}
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - labels: '{alertname="CipherpoolGatewayErrors", severity="critical", namespace="a"}'
            value: 1

  - name: one operation is slow
    interval: 1m
    input_series:
      - series: 'cipherpool_request_seconds_bucket{namespace="a", server="auth", pod="0", operation="Submit", le="2.5"}'
        values: 0+90x20
      - series: 'cipherpool_request_seconds_bucket{namespace="a", server="auth", pod="0", operation="Submit", le="5.0"}'
        values: 0+100x20
      - series: 'cipherpool_request_seconds_bucket{namespace="a", server="auth", pod="0", operation="Submit", le="+Inf"}'
        values: 0+100x20
    promql_expr_test:
      - {expr: *firing, eval_time: 9m, exp_samples: []}
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - labels: '{alertname="CipherpoolGatewaySlow", severity="warning", namespace="a", operation="Submit"}'
            value: 1

  - name: a queue grows old
    interval: 1m
    input_series:
      - series: 'cipherpool_queue_age_seconds{namespace="a", server="evaluator", pod="0"}'
        values: 0+60x20
      - series: 'cipherpool_queue_age_seconds{namespace="a", server="evaluator", pod="1"}'
        values: 0+60x20
    promql_expr_test:
      - {expr: *firing, eval_time: 10m, exp_samples: []}
      - expr: *firing
        eval_time: 12m
        exp_samples:
          - labels: '{alertname="CipherpoolQueueOld", severity="warning", namespace="a", server="evaluator"}'
            value: 1

  - name: an outbox never empties
    interval: 1m
    input_series:
      - series: 'cipherpool_outbox_depth{namespace="a", server="evaluator", pod="0"}'
        values: 1x20
    promql_expr_test:
      - {expr: *firing, eval_time: 14m, exp_samples: []}
      - expr: *firing
        eval_time: 16m
        exp_samples:
          - labels: '{alertname="CipherpoolOutboxStuck", severity="warning", namespace="a", server="evaluator"}'
            value: 1

  - name: a step crashes five times between two scrapes, and again much later
    interval: 1m
    input_series:
      - series: 'cipherpool_steps_total{namespace="a", server="evaluator", pod="0", step="add_slice", outcome="crashed"}'
        values: _x5 5x34 8x20
    promql_expr_test:
      - {expr: *firing, eval_time: 4m, exp_samples: []}
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - labels: '{alertname="CipherpoolStepsCrashing", severity="warning", namespace="a", server="evaluator", step="add_slice"}'
            value: 1
      - {expr: *firing, eval_time: 30m, exp_samples: []}
      - expr: *firing
        eval_time: 42m
        exp_samples:
          - labels: '{alertname="CipherpoolStepsCrashing", severity="warning", namespace="a", server="evaluator", step="add_slice"}'
            value: 1

  - name: the first study fails
    interval: 1m
    input_series:
      - series: 'cipherpool_studies{namespace="a", server="auth", pod="0", status="failed"}'
        values: 0x4 1x30
      - series: 'cipherpool_studies{namespace="a", server="evaluator", pod="0", status="failed"}'
        values: 0x4 1x30
    promql_expr_test:
      - {expr: *firing, eval_time: 4m, exp_samples: []}
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - labels: '{alertname="CipherpoolStudyFailed", severity="warning", namespace="a"}'
            value: 1
      - {expr: *firing, eval_time: 25m, exp_samples: []}

  - name: a fifth of the reports are rejected, which matters only where there are many
    interval: 1m
    input_series:
      - series: 'cipherpool_reports_total{namespace="a", server="aggregator-1", pod="0", outcome="valid"}'
        values: 0+400x30
      - series: 'cipherpool_reports_total{namespace="a", server="aggregator-1", pod="0", outcome="rejected"}'
        values: 0+100x30
      - series: 'cipherpool_reports_total{namespace="b", server="aggregator-1", pod="0", outcome="valid"}'
        values: 0+16x30
      - series: 'cipherpool_reports_total{namespace="b", server="aggregator-1", pod="0", outcome="rejected"}'
        values: 0+4x30
      - series: 'cipherpool_reports_total{namespace="b", server="aggregator-2", pod="0", outcome="valid"}'
        values: 0+16x30
      - series: 'cipherpool_reports_total{namespace="b", server="aggregator-2", pod="0", outcome="rejected"}'
        values: 0+4x30
    promql_expr_test:
      - {expr: *firing, eval_time: 4m, exp_samples: []}
      - expr: *firing
        eval_time: 25m
        exp_samples:
          - labels: '{alertname="CipherpoolReportsRejected", severity="warning", namespace="a"}'
            value: 1

  - name: an agent cannot read its rows for a while
    interval: 1m
    input_series:
      - series: 'cipherpool_agent_unreadable{namespace="a", server="agent-north", pod="0"}'
        values: 0 1x8 0x9
    promql_expr_test:
      - {expr: *firing, eval_time: 4m, exp_samples: []}
      - expr: *firing
        eval_time: 8m
        exp_samples:
          - labels: '{alertname="CipherpoolAgentCannotRead", severity="warning", namespace="a", server="agent-north"}'
            value: 1
      - {expr: *firing, eval_time: 15m, exp_samples: []}
