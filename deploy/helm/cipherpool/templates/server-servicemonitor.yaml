{{- if .Values.monitoring.serviceMonitor }}
{{- range include "cipherpool.monitored" $ | fromJson }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ .id }}
  namespace: {{ $.Release.Namespace }}
  labels: {{- include "cipherpool.labels" (list $ .name) | nindent 4 }}
    {{- with $.Values.monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels: {{- include "cipherpool.selector" (list $ .name) | nindent 6 }}
  endpoints:
    - port: monitor
      {{- if .role }}
      scheme: https
      tlsConfig:
        serverName: localhost
        ca:
          configMap: {name: {{ include "cipherpool.name" $ }}-exports, key: {{ .name }}.pem}
      {{- end }}
      relabelings:
        - {action: replace, targetLabel: server, replacement: {{ .name }}}
{{- end }}
{{- end }}
