---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: releases.cairn.dev
spec:
  group: cairn.dev
  names:
    categories:
    - cairn
    kind: Release
    listKind: ReleaseList
    plural: releases
    singular: release
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.tier
      name: Tier
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.chart
      name: Chart
      type: string
    - jsonPath: .status.revision
      name: Revision
      type: integer
    - jsonPath: .status.message
      name: Message
      type: string
    - jsonPath: .status.namespace
      name: Target
      priority: 1
      type: string
    - jsonPath: .status.commit
      name: Commit
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          Release reports the status of one release. The agent writes it from the repository and the Helm history. Deleting
          it uninstalls nothing.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          status:
            description: status is the observed state of the release.
            properties:
              additions:
                description: additions list fields that git does not declare. They
                  are kept, because their field manager may be a controller.
                items:
                  description: Addition lists the paths that one field manager has
                    added to one object. It never holds a field's value.
                  properties:
                    object:
                      description: object is the kind, namespace and name of the object.
                      type: string
                    what:
                      description: what lists the added field paths.
                      type: string
                    writer:
                      description: writer is the field manager that added the fields.
                      type: string
                  type: object
                type: array
              awaitsApproval:
                description: awaitsApproval is true if the rollout would replace lost
                  generated values, and waits for `cairn approve`.
                type: boolean
              chart:
                description: chart is the name and version of the deployed chart.
                type: string
              checkpoint:
                description: checkpoint identifies the newest Helm revision that the
                  agent signed as deployed. The agent rejects older ones.
                properties:
                  inputs:
                    description: inputs is the digest of the revision's chart and
                      values.
                    type: string
                  keyID:
                    description: keyID identifies the key that signed the revision.
                    type: string
                  serial:
                    description: serial is the serial number of the revision. Later
                      revisions have higher numbers.
                    format: int64
                    type: integer
                type: object
                x-kubernetes-map-type: atomic
              commit:
                description: |-
                  commit is a full commit hash. On the Sync, it is the commit that the phase describes. On a Release, it is the
                  commit that last changed the release.
                type: string
              conditions:
                description: |-
                  conditions are derived from the phase. Ready is always present. Reconciling is present while the phase is
                  Progressing or Waiting, and Stalled while it is Failed.
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      default: ""
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - reason
                  - status
                  - type
                  type: object
                type: array
              drift:
                description: drift lists the latest drift findings, newest first.
                items:
                  description: Drift is one finding of drift detection. It never holds
                    a field's value.
                  properties:
                    action:
                      description: |-
                        action is the agent's response. Healed: the drift was corrected. Found: it was only reported. Kept: keys that
                        were added to a Secret were not removed. Fighting: corrections are delayed, because another field manager
                        repeatedly changes the object. Stuck: the correction failed, or drift cannot be detected.
                      type: string
                    object:
                      description: object is the kind, namespace and name of the object.
                      type: string
                    time:
                      description: time is when the drift was detected.
                      format: date-time
                      type: string
                    what:
                      description: what lists the field paths that differed, or states
                        that the object was deleted.
                      type: string
                    writer:
                      description: writer is the field manager that changed the object,
                        if it is known.
                      type: string
                  type: object
                type: array
              invalidSpec:
                description: invalidSpec is true if the release's files have a validation
                  error, which only a commit can correct.
                type: boolean
              message:
                description: message is one line that states what the rollout waits
                  for, or why it failed and how to fix it.
                type: string
              namespace:
                description: namespace is the namespace of the Helm release.
                type: string
              pausedInSpec:
                description: 'pausedInSpec is true if release.yaml has `paused: true`.'
                type: boolean
              pausedUntil:
                description: pausedUntil is the time at which a `cairn pause` ends.
                format: date-time
                type: string
              pendingChange:
                description: |-
                  pendingChange identifies the change in git that has not been rolled out yet. A restarted agent reads it to
                  determine which changes belong to the same commit.
                properties:
                  commits:
                    description: commits holds the hashes of commits that have changed
                      the release since it was last ready, oldest first.
                    items:
                      type: string
                    type: array
                  id:
                    description: id is a digest of the inputs and rollout options
                      that git declares.
                    type: string
                type: object
              phase:
                description: |-
                  phase is the state of the rollout. Waiting means that another release, a closed window, a pause or a missing
                  approval blocks it.
                enum:
                - Ready
                - Progressing
                - Waiting
                - Failed
                type: string
              releaseName:
                description: releaseName is the name of the Helm release.
                type: string
              revision:
                description: revision is the number of the deployed Helm revision.
                format: int64
                type: integer
              tier:
                description: tier is the name of the release's tier in cairn.yaml.
                type: string
              warnings:
                description: warnings describe differences between git and the cluster
                  that did not fail the rollout.
                items:
                  type: string
                type: array
            type: object
        type: object
    served: true
    storage: true
    subresources: {}
