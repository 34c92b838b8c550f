{{- range include "cipherpool.monitored" $ | fromJson }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .id }}-metrics
  namespace: {{ $.Release.Namespace }}
  labels: {{- include "cipherpool.labels" (list $ .name) | nindent 4 }}
spec:
  clusterIP: None
  selector: {{- include "cipherpool.selector" (list $ .name) | nindent 4 }}
  ports:
    - {name: monitor, port: 9470}
{{- end }}
