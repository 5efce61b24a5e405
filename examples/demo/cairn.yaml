# This file marks the repository root. Each tier is a directory of releases. Tiers are deployed in this order.
tiers: [crds, platform, apps]
