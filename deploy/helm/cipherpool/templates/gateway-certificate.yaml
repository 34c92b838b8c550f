{{- if and .Values.gateway.issuerRef (not .Values.gateway.url) }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: {{ include "cipherpool.name" $ }}-auth
  namespace: {{ $.Release.Namespace }}
  labels: {{- include "cipherpool.labels" (list $ "auth") | nindent 4 }}
spec:
  secretName: {{ include "cipherpool.tlsSecret" . }}
  issuerRef: {{ toJson .Values.gateway.issuerRef }}
  dnsNames: {{ include "cipherpool.publicHosts" . | required "gateway.issuerRef needs an Ingress host or gateway.hosts." | splitList "," | toJson }}
  privateKey: {algorithm: ECDSA, rotationPolicy: Always}
{{- end }}
