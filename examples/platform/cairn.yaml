tiers: [crds, platform, apps]

vars:
  acmeEmail: platform@example.com
  acmeServer: https://acme-v02.api.letsencrypt.org/directory
  replicas: 2

  # Terraform provisions each cluster's AWS resources, and writes these outputs to a ConfigMap.
  clusterName: {from: configmap/kube-system/terraform-outputs, path: "{.data.clusterName}"}
  karpenterRoleARN: {from: configmap/kube-system/terraform-outputs, path: "{.data.karpenterRoleARN}"}
  karpenterQueue: {from: configmap/kube-system/terraform-outputs, path: "{.data.karpenterQueue}"}
  nodeRole: {from: configmap/kube-system/terraform-outputs, path: "{.data.nodeRole}"}
