# EKS does not expose the metrics of these control plane components.
kubeEtcd: {enabled: false}
kubeScheduler: {enabled: false}
kubeControllerManager: {enabled: false}

prometheus:
  prometheusSpec:
    retention: 3d
    externalLabels:
      site: ${vars.domain}
    # Select the monitors and rules of all releases, not only those of this one.
    serviceMonitorSelectorNilUsesHelmValues: false
    podMonitorSelectorNilUsesHelmValues: false
    ruleSelectorNilUsesHelmValues: false

# Grafana has no Ingress. Before you enable one, set grafana.adminPassword in a SOPS-encrypted secrets.yaml.
grafana:
  defaultDashboardsTimezone: Europe/London
