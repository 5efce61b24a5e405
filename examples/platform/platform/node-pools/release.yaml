namespace: kube-system
# Releases are uninstalled in reverse dependency order, so Karpenter is still running to terminate these nodes.
needs: [karpenter]
only: [staging, prod]
