chart: ingress-nginx
repo: https://kubernetes.github.io/ingress-nginx
version: 4.13.3
timeout: 10m # provisioning a load balancer can take several minutes
clusters:
  dev: {version: 4.15.1}
  staging: {version: 4.15.1}
