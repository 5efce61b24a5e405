crds:
  enabled: true
webhook:
  replicaCount: ${vars.replicas}
# The monitoring release provides the ServiceMonitor CRD. Cairn creates CRDs first, so no `needs` entry is required.
prometheus:
  servicemonitor:
    enabled: true
