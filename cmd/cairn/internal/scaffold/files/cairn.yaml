# yaml-language-server: $schema=.cairn/schemas/cairn.json
version: 1

# Each tier is a directory of releases next to this file. Tiers are deployed in this order.
# The directory of a tier does not have to exist.
tiers: [crds, platform, apps]

# Values files and manifests reference these variables as ${vars.name}.
# clusters/NAME.yaml can override them for one cluster.
vars:
  domain: example.test
