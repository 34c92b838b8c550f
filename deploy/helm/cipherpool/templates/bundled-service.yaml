{{- if include "cipherpool.bundled" . }}
{{- range $component, $port := dict "postgres" 5432 "redis" 6379 }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "cipherpool.name" $ }}-{{ $component }}
  namespace: {{ $.Release.Namespace }}
  labels: {{- include "cipherpool.labels" (list $ $component) | nindent 4 }}
spec:
  selector: {{- include "cipherpool.selector" (list $ $component) | nindent 4 }}
  ports:
    - {name: {{ $component }}, port: {{ $port }}}
{{- end }}
{{- end }}
