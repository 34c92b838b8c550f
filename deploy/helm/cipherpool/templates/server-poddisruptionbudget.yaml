{{- range $server := include "cipherpool.servers" $ | fromJson }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ .id }}
  namespace: {{ $.Release.Namespace }}
  labels: {{- include "cipherpool.labels" (list $ .name) | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "cipherpool.selector" (list $ .name) | nindent 6 }}
{{- end }}
