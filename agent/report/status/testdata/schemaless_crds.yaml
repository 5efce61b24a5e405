# The status is no subresource, so that an object and its status take one write.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: syncs.cairn.dev
spec:
  group: cairn.dev
  scope: Namespaced
  names: {kind: Sync, listKind: SyncList, plural: syncs, singular: sync, categories: [cairn]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Phase, type: string, jsonPath: ".status.phase"}
        - {name: Commit, type: string, jsonPath: ".status.commit"}
        - {name: Message, type: string, jsonPath: ".status.message"}
        - {name: Cluster, type: string, jsonPath: ".status.cluster", priority: 1}
        - {name: Repository, type: string, jsonPath: ".status.repository", priority: 1}
        - {name: Started, type: date, jsonPath: ".status.started"}
      schema:
        openAPIV3Schema:
          type: object
          description: How the latest commit stands on this cluster. It only reports.
          properties:
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                phase: {type: string, enum: [Ready, Progressing, Waiting, Failed]}
                message: {type: string, description: "What it waits for, or why it failed and what to do."}
                commit: {type: string, description: The full hash of the commit that the phase describes.}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: releases.cairn.dev
spec:
  group: cairn.dev
  scope: Namespaced
  names: {kind: Release, listKind: ReleaseList, plural: releases, singular: release, categories: [cairn]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Tier, type: string, jsonPath: ".status.tier"}
        - {name: Phase, type: string, jsonPath: ".status.phase"}
        - {name: Chart, type: string, jsonPath: ".status.chart"}
        - {name: Revision, type: integer, jsonPath: ".status.revision"}
        - {name: Message, type: string, jsonPath: ".status.message"}
        - {name: Target, type: string, jsonPath: ".status.namespace", priority: 1}
        - {name: Commit, type: string, jsonPath: ".status.commit", priority: 1}
      schema:
        openAPIV3Schema:
          type: object
          description: How one release stands. It only reports, and deleting it uninstalls nothing.
          properties:
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                phase: {type: string, enum: [Ready, Progressing, Waiting, Failed]}
                message: {type: string, description: "What it waits for, or why it failed and what to do."}
                commit: {type: string, description: The full hash of the commit that last changed the release.}
