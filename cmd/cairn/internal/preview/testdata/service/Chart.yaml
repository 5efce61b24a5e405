apiVersion: v2
name: service
description: An ordinary web service, for benchmarks.
version: 1.0.0
appVersion: 2.4.0
