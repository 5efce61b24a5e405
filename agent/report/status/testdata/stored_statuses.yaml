# Every status key that an agent has ever written, by kind. Add new keys, and never remove one.
Sync:
  phase: Waiting
  message: paused
  commit: 0123abc
  conditions:
    - {type: Ready, status: "False", reason: Waiting, message: "", lastTransitionTime: "2026-01-01T00:00:00Z"}
    - {type: Reconciling, status: "True", reason: Waiting, message: paused, lastTransitionTime: "2026-01-01T00:00:00Z"}
  cluster: prod
  repository: https://git.example.test/ops/fleet
  subject: Upgrade the shop
  started: "2026-01-01T00:00:00Z"
  took: 1.5s
  tiers: [{name: apps, ready: 0, total: 1}]
  settled: true
  mistakes: ["cairn.yaml:1: unknown field"]
  left: ["persistentvolumeclaim shop/data, of shop"]
  sourceError: connection refused
  forgeError: connection refused
  poll: {request: token, head: 0123abc, ancestors: [4567def]}
  manualEditCutoff: "2026-01-01T00:00:00Z"
Release:
  phase: Ready
  message: deployed
  commit: 0123abc
  conditions:
    - {type: Ready, status: "True", reason: Ready, message: "", lastTransitionTime: "2026-01-01T00:00:00Z"}
  tier: apps
  namespace: shop
  releaseName: shop
  chart: app-1.0.0
  revision: 2
  warnings: [a field was not applied]
  pausedUntil: "2026-01-01T00:00:00Z"
  pausedInSpec: true
  invalidSpec: true
  awaitsApproval: true
  checkpoint: {keyID: key, serial: 1767225600000, inputs: digest}
  drift: [{time: "2026-01-01T00:00:00Z", action: Healed, object: deployment shop/web, what: spec.replicas, writer: kubectl}]
  additions: [{object: deployment shop/web, what: spec.paused, writer: operator}]
