{{- if include "cipherpool.bundled" . }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "cipherpool.name" $ }}-redis
  namespace: {{ $.Release.Namespace }}
  labels: {{- include "cipherpool.labels" (list $ "redis") | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "cipherpool.selector" (list $ "redis") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "cipherpool.selector" (list $ "redis") | nindent 8 }}
    spec:
      {{- include "cipherpool.pod" (list $ 999) | nindent 6 }}
      automountServiceAccountToken: false
      containers:
        - name: redis
          image: {{ quote .Values.bundled.redisImage }}
          command: [redis-server, --save, "", --maxmemory, 128mb, --requirepass, $(PASSWORD)]
          {{- include "cipherpool.container" $ | nindent 10 }}
          env:
            - name: PASSWORD
              valueFrom:
                secretKeyRef: {name: {{ include "cipherpool.name" $ }}-redis, key: password}
          resources: {requests: {cpu: 20m, memory: 64Mi}, limits: {memory: 256Mi}}
          ports: [{name: redis, containerPort: 6379}]
          readinessProbe: {tcpSocket: {port: redis}, periodSeconds: 3}
          livenessProbe: {tcpSocket: {port: redis}, periodSeconds: 20}
{{- end }}
