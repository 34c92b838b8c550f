{{- with $names := and .Values.networkPolicy.enabled (include "cipherpool.bundled" .) }}
{{- range $component, $port := dict "postgres" 5432 "redis" 6379 }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "cipherpool.name" $ }}-{{ $component }}
  namespace: {{ $.Release.Namespace }}
  labels: {{- include "cipherpool.labels" (list $ $component) | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "cipherpool.selector" (list $ $component) | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: {{ $port }}}]
      from:
        {{- range append (splitList " " $names) "test" }}
        - podSelector:
            matchLabels: {{- include "cipherpool.selector" (list $ .) | nindent 14 }}
        {{- end }}
{{- end }}
{{- end }}
