{{- range include "cipherpool.agents" $ | fromJson }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .id }}-policy
  namespace: {{ $.Release.Namespace }}
  labels: {{- include "cipherpool.labels" (list $ .name) | nindent 4 }}
data:
  policy.yaml: {{ toJson .policy }}
{{- end }}
