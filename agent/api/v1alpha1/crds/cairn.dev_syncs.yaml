---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: syncs.cairn.dev
spec:
  group: cairn.dev
  names:
    categories:
    - cairn
    kind: Sync
    listKind: SyncList
    plural: syncs
    singular: sync
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.commit
      name: Commit
      type: string
    - jsonPath: .status.message
      name: Message
      type: string
    - jsonPath: .status.cluster
      name: Cluster
      priority: 1
      type: string
    - jsonPath: .status.repository
      name: Repository
      priority: 1
      type: string
    - jsonPath: .status.started
      name: Started
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Sync reports the status of the latest commit on this cluster.
          The agent writes it. Deleting it uninstalls nothing.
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
            description: status is the observed state of the latest commit.
            properties:
              cluster:
                description: cluster is the cluster name that the agent was given
                  with --cluster.
                type: string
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
              forgeError:
                description: forgeError is the error of the latest attempt to post
                  a commit status. It is absent if that attempt succeeded.
                type: string
              left:
                description: left lists the latest objects that an uninstall or an
                  upgrade retained instead of deleting, newest first.
                items:
                  type: string
                type: array
              manualEditCutoff:
                description: |-
                  manualEditCutoff is the time from which drift detection treats a write by Terraform or a similar tool as a manual
                  edit. The agent sets it once, when it starts and the field is empty.
                format: date-time
                type: string
              message:
                description: message is one line that states what the rollout waits
                  for, or why it failed and how to fix it.
                type: string
              mistakes:
                description: mistakes are the first few validation errors in the repository.
                items:
                  type: string
                type: array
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
              poll:
                description: poll is the response to the latest poll request, which
                  `cairn sync` sends.
                properties:
                  ancestors:
                    description: ancestors are the abbreviated hashes of the nearest
                      ancestors of head, newest first.
                    items:
                      type: string
                    type: array
                  head:
                    description: head is the hash of the newest commit that the agent
                      has fetched.
                    type: string
                  request:
                    description: request is the value of the cairn.dev/poll annotation
                      to which this is the response.
                    type: string
                type: object
                x-kubernetes-map-type: atomic
              repository:
                description: repository is the URL of the git repository, without
                  credentials.
                type: string
              settled:
                description: |-
                  settled is true if no rollout is in progress: the phase is Ready or Failed, or the remaining releases wait for
                  a window, the end of a pause or an approval.
                type: boolean
              sourceError:
                description: sourceError is the error of the latest poll of the repository.
                  It is absent if that poll succeeded.
                type: string
              started:
                description: started is the time at which the agent first observed
                  the commit.
                format: date-time
                type: string
              subject:
                description: subject is the first line of the commit message.
                type: string
              tiers:
                description: tiers count the releases of each tier, in rollout order.
                items:
                  description: TierStatus counts the releases of one tier.
                  properties:
                    name:
                      description: name is the tier's name in cairn.yaml.
                      type: string
                    ready:
                      description: ready is the number of the tier's releases whose
                        phase is Ready.
                      format: int64
                      type: integer
                    total:
                      description: total is the number of releases in the tier.
                      format: int64
                      type: integer
                  type: object
                type: array
              took:
                description: took is the time that the commit needed to become Ready,
                  such as 1.5s.
                type: string
            type: object
        type: object
    served: true
    storage: true
    subresources: {}
