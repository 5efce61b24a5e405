chart: oci://ghcr.io/stefanprodan/charts/podinfo
version: 6.14.1
needs: [api]
values: [/shared/web.yaml]
vars: {subdomain: www}
clusters:
  dev:
    drift: {mode: warn} # report drift on this cluster, but do not correct it
