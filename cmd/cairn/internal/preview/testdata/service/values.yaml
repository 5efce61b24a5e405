replicaCount: 1
image: registry.example.com/service
port: 8080
podAnnotations: {}
settings: {LOG_LEVEL: info, TIMEOUT: 30s, WORKERS: 4}
resources:
  requests: {cpu: 50m, memory: 64Mi}
  limits: {memory: 128Mi}
