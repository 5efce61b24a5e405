vars:
  domain: example.com
  replicas: 3
  capacityTypes: [on-demand]
  cpuLimit: 512

# Deployment window: platform changes are deployed from Monday to Thursday, in office hours.
# The apps tier is deployed at any time.
windows:
  - {tiers: [crds, platform], cron: "0 9 * * 1-4", for: 7h, timezone: Europe/London}

# Change freeze: nothing is deployed from 24 December to 2 January.
freezes:
  - {cron: "0 0 24 12 *", for: 216h, timezone: Europe/London}
