{{- if .Values.monitoring.dashboards }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "cipherpool.name" $ }}-dashboards
  namespace: {{ $.Release.Namespace }}
  labels: {{- include "cipherpool.labels" (list $ "monitoring") | nindent 4 }}
    grafana_dashboard: "1"
data:
  {{- range $path, $_ := .Files.Glob "dashboards/*.json" }}
  cipherpool-{{ base $path }}: {{ $.Files.Get $path | quote }}
  {{- end }}
{{- end }}
