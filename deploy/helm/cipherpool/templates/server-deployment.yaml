{{- range $server := include "cipherpool.servers" $ | fromJson }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .id }}
  namespace: {{ $.Release.Namespace }}
  labels: {{- include "cipherpool.labels" (list $ .name) | nindent 4 }}
spec:
  {{- if eq .autoscaling.by "none" }}
  replicas: {{ .replicas }}
  {{- end }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- include "cipherpool.selector" (list $ .name) | nindent 6 }}
  template:
    metadata:
      labels: {{- include "cipherpool.labels" (list $ .name) | nindent 8 }}
      annotations:
        checksum/peers: {{ list .peers .allow | toJson | sha256sum }}
        {{- range $key, $value := .podAnnotations }}
        {{ $key }}: {{ quote $value }}
        {{- end }}
    spec:
      {{- include "cipherpool.pod" (list $ 10001) | nindent 6 }}
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: {{ add 10 (default 25 .settings.DRAIN_SECONDS) }}
      nodeSelector: {{ merge (dict) .nodeSelector (dict "kubernetes.io/arch" "amd64") | toJson }}
      tolerations: {{ toJson .tolerations }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "cipherpool.selector" (list $ .name) | nindent 14 }}
      containers:
        - name: server
          image: {{ quote $.Values.image }}
          command: [python, -m, cipherpool_{{ replace "-" "_" .role }}]
          {{- include "cipherpool.container" $ | nindent 10 }}
          {{- include "cipherpool.environment" (list $ .) | nindent 10 }}
          resources: {{ toJson .resources }}
          ports:
            - {name: monitor, containerPort: 9470}
            {{- if .gateway }}
            - {name: rest, containerPort: 8470}
            - {name: grpc, containerPort: 8471}
            - {name: peer, containerPort: 8472}
          lifecycle:
            preStop: # Until the Services have stopped sending it new connections.
              exec: {command: [sleep, "3"]}
            {{- end }}
          startupProbe:
            httpGet: {path: /livez, port: monitor, scheme: HTTPS}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /livez, port: monitor, scheme: HTTPS}
            periodSeconds: 20
            timeoutSeconds: 15
          readinessProbe:
            httpGet: {path: /readyz, port: monitor, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 5
      {{- include "cipherpool.volumes" (list $ .) | nindent 6 }}
{{- end }}
