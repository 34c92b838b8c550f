{{- if not .Values.gateway.url }}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "cipherpool.name" $ }}-auth
  namespace: {{ $.Release.Namespace }}
  labels: {{- include "cipherpool.labels" (list $ "auth") | nindent 4 }}
spec:
  type: {{ .Values.gateway.serviceType }}
  selector: {{- include "cipherpool.selector" (list $ "auth") | nindent 4 }}
  ports:
    - {name: rest, port: 8470, appProtocol: https}
    - {name: grpc, port: 8471, appProtocol: https}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "cipherpool.name" $ }}-auth-peer
  namespace: {{ $.Release.Namespace }}
  labels: {{- include "cipherpool.labels" (list $ "auth") | nindent 4 }}
spec:
  type: {{ .Values.gateway.peerServiceType }}
  selector: {{- include "cipherpool.selector" (list $ "auth") | nindent 4 }}
  ports:
    - {name: peer, port: 8472}
{{- end }}
