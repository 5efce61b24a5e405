version: "2"

run:
  timeout: 20m
  build-tags: [gitea, upgrade, node]

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - makezero
    - misspell
    - nilerr
    - nilnesserr
    - unconvert
    - wastedassign
  exclusions:
    presets: [std-error-handling]
  settings:
    # Each group of packages may import only the groups that its rule lists, which docs/architecture.md describes.
    # A new package gets the rule of its group's directory, and a new directory under agent gets that of "shared".
    # Tests may import any package.
    depguard:
      rules:
        shared:
          files:
            - "${base-path}/agent/*/**"
            - "!${base-path}/agent/{source,spec,kube,lease,api/apiclient,render,plan,helm,controller,report,server}/**"
            - "!$test"
          list-mode: lax
          deny: &other-groups [{pkg: cairn.dev/cairn, desc: a group imports only the groups in its allow list}]
          allow:
            - cairn.dev/cairn/agent/retry
            - cairn.dev/cairn/agent/safeyaml
            - cairn.dev/cairn/agent/httpclient
            - cairn.dev/cairn/agent/reconcileloop
            - cairn.dev/cairn/agent/secret
            - cairn.dev/cairn/agent/api/v1alpha1
        source:
          files: ["${base-path}/agent/source/**", "!$test"]
          list-mode: lax
          deny: *other-groups
          allow:
            - cairn.dev/cairn/agent/source
            - cairn.dev/cairn/agent/retry
            - cairn.dev/cairn/agent/httpclient
            - cairn.dev/cairn/agent/secret
        spec:
          files: ["${base-path}/agent/spec/**", "!$test"]
          list-mode: lax
          deny: *other-groups
          allow:
            - cairn.dev/cairn/agent/spec
            - cairn.dev/cairn/agent/source/tree
            - cairn.dev/cairn/agent/retry
            - cairn.dev/cairn/agent/safeyaml
            - cairn.dev/cairn/agent/secret
        kube:
          files: ["${base-path}/agent/{kube,lease,api/apiclient}/**", "!$test"]
          list-mode: lax
          deny: *other-groups
          allow:
            - cairn.dev/cairn/agent/kube
            - cairn.dev/cairn/agent/spec
            - cairn.dev/cairn/agent/retry
            - cairn.dev/cairn/agent/secret
            - cairn.dev/cairn/agent/api
        render:
          files: ["${base-path}/agent/render/**", "!$test"]
          list-mode: lax
          deny: *other-groups
          allow:
            - cairn.dev/cairn/agent/render
            - cairn.dev/cairn/agent/source/tree
            - cairn.dev/cairn/agent/kube$
            - cairn.dev/cairn/agent/retry
            - cairn.dev/cairn/agent/httpclient
            - cairn.dev/cairn/agent/secret
        plan:
          files: ["${base-path}/agent/plan/**", "!$test"]
          list-mode: lax
          deny: *other-groups
          allow:
            - cairn.dev/cairn/agent/plan
            - cairn.dev/cairn/agent/source/tree
            - cairn.dev/cairn/agent/spec
            - cairn.dev/cairn/agent/render
            - cairn.dev/cairn/agent/kube$
        helm:
          files: ["${base-path}/agent/helm/**", "!$test"]
          list-mode: lax
          deny: *other-groups
          allow:
            - cairn.dev/cairn/agent/helm
            - cairn.dev/cairn/agent/spec
            - cairn.dev/cairn/agent/render
            - cairn.dev/cairn/agent/plan
            - cairn.dev/cairn/agent/kube
            - cairn.dev/cairn/agent/api
            - cairn.dev/cairn/agent/retry
            - cairn.dev/cairn/agent/secret
        controller:
          files: ["${base-path}/agent/controller/**", "!$test"]
          list-mode: lax
          deny: *other-groups
          allow:
            - cairn.dev/cairn/agent/controller
            - cairn.dev/cairn/agent/source
            - cairn.dev/cairn/agent/spec
            - cairn.dev/cairn/agent/render
            - cairn.dev/cairn/agent/plan
            - cairn.dev/cairn/agent/kube
            - cairn.dev/cairn/agent/api
            - cairn.dev/cairn/agent/helm
            - cairn.dev/cairn/manifests
            - cairn.dev/cairn/agent/retry
            - cairn.dev/cairn/agent/secret
            - cairn.dev/cairn/agent/reconcileloop
        report:
          files: ["${base-path}/agent/report/**", "!$test"]
          list-mode: lax
          deny: *other-groups
          allow:
            - cairn.dev/cairn/agent/report
            - cairn.dev/cairn/agent/source
            - cairn.dev/cairn/agent/kube
            - cairn.dev/cairn/agent/api
            - cairn.dev/cairn/agent/controller
            - cairn.dev/cairn/agent/retry
            - cairn.dev/cairn/agent/httpclient
            - cairn.dev/cairn/agent/secret
            - cairn.dev/cairn/agent/reconcileloop
        server:
          files: ["${base-path}/agent/server/**", "!$test"]
          list-mode: lax
          deny: *other-groups
          allow:
            - cairn.dev/cairn/agent/server
            - cairn.dev/cairn/agent/api
            - cairn.dev/cairn/agent/retry
            - cairn.dev/cairn/agent/secret
        agent:
          files: ["${base-path}/{agent,manifests}/**", "!$test"]
          deny:
            - {pkg: cairn.dev/cairn/bootstrap, desc: the agent does not depend on the CLI}
            - {pkg: cairn.dev/cairn/cmd, desc: the agent does not depend on the CLI}
        bootstrap:
          files: ["${base-path}/bootstrap/**", "!$test"]
          deny: [{pkg: cairn.dev/cairn/cmd, desc: only commands import bootstrap}]
        helm-library:
          files: ["$all", "!${base-path}/agent/{helm,render}/**", "!$test"]
          deny: [{pkg: helm.sh/helm, desc: only agent/helm and agent/render import Helm}]
        e2e:
          files: ["$all", "!${base-path}/e2e/**", "!$test"]
          deny: [{pkg: cairn.dev/cairn/e2e, desc: only tests and e2e import e2e}]

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
