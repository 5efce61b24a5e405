apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: apps
description: Schedules application pods ahead of pods that have no priority class.
value: 1000
