image: ""
replicas: 1
# If host is set, the chart creates a Route.
host: ""
# If password is set, the chart creates a Secret. Set it in a SOPS-encrypted secrets.yaml.
password: ""
