# Helm values for all clusters. values.CLUSTER.yaml overrides them for one cluster.
# Put secret values in secrets.yaml, encrypted with SOPS.
replicas: 2
priorityClassName: apps
page: Hello from ${vars.environment} at ${vars.domain}
