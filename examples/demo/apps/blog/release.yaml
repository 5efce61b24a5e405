chart: /charts/service
# An upgrade that is not healthy within this timeout is rolled back. The default is 5m.
timeout: 20s
