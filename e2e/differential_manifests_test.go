package e2e

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
)

// manifestGenerator generates random, valid manifests. All of them have the same workloads and Services, so that any two
// are an upgrade. Fragments are the inside of YAML flow maps, and an empty one leaves a field to its default.
type manifestGenerator struct{ random *rand.Rand }

func (g manifestGenerator) pickOne(choices ...string) string {
	return choices[g.random.IntN(len(choices))]
}

// pickSome returns at least minCount of choices, in random order.
func (g manifestGenerator) pickSome(minCount int, choices ...string) []string {
	choices = slices.Clone(choices)
	g.random.Shuffle(len(choices), func(i, j int) { choices[i], choices[j] = choices[j], choices[i] })
	return choices[:minCount+g.random.IntN(len(choices)-minCount+1)]
}

func joinFragments(fragments ...string) string {
	return strings.Join(slices.DeleteFunc(fragments, func(fragment string) bool { return fragment == "" }), ", ")
}

// formatList returns a list field, or "" if there are no items.
func formatList(field string, items []string) string {
	if len(items) == 0 {
		return ""
	}
	return field + ": [" + strings.Join(items, ", ") + "]"
}

func (g manifestGenerator) generateManifest() []string {
	const rollingUpdate = "{type: RollingUpdate, rollingUpdate: {%s} }"
	objects := []string{
		g.generateWorkload("Deployment", "replicas: 0",
			g.pickOne("", "strategy: {type: Recreate}", "strategy: {type: RollingUpdate}",
				"strategy: {rollingUpdate: {maxSurge: 2} }",
				"strategy: "+fmt.Sprintf(rollingUpdate, "maxUnavailable: 1"))),
		g.generateWorkload("StatefulSet", "replicas: 0, serviceName: first",
			g.pickOne("", "updateStrategy: {type: OnDelete}",
				"updateStrategy: {type: RollingUpdate}", "updateStrategy: {type: RollingUpdate}",
				"updateStrategy: "+fmt.Sprintf(rollingUpdate, "partition: 1"))),
		g.generateWorkload("DaemonSet", "",
			g.pickOne("", "updateStrategy: {type: OnDelete}", "updateStrategy: {type: RollingUpdate}",
				"updateStrategy: "+fmt.Sprintf(rollingUpdate, "maxSurge: 1, maxUnavailable: 0"))),
		g.generateService("first"),
		g.generateService("second"),
	}
	for _, name := range g.pickSome(0, "optional-a", "optional-b") {
		objects = append(objects, newConfigMap(name, g.pickOne("one", "two")))
	}
	return append(objects, g.generateHooks()...)
}

func (g manifestGenerator) generateWorkload(kind, requiredFields, strategy string) string {
	var volumes, mounts []string
	for _, name := range g.pickSome(0, "cache", "settings") {
		source := g.pickOne("", "emptyDir: {}", "emptyDir: {medium: Memory}",
			"configMap: {name: files, optional: true}", "secret: {secretName: files, optional: true}",
			"hostPath: {path: /var/files}", "projected: {sources: [{configMap: {name: files} }]}",
			"downwardAPI: {items: [{path: name, fieldRef: {fieldPath: metadata.name} }]}")
		volumes = append(volumes, "{"+joinFragments("name: "+name, source)+" }")
		mounts = append(mounts, fmt.Sprintf("{name: %s, mountPath: /%s/%[1]s}", name, g.pickOne("mnt", "srv")))
	}
	containers := []string{g.generateContainer("app", mounts)}
	if g.random.IntN(3) == 0 {
		containers = append(containers, "{name: sidecar, image: 'sidecar:1'}")
	}
	podSpec := joinFragments(formatList("containers", containers), formatList("volumes", volumes),
		g.pickOne("", "nodeSelector: {}", "nodeSelector: {pool: a}", "nodeSelector: {pool: b, zone: a}"),
		g.pickOne("", "tolerations: []", "tolerations: [{key: a, operator: Exists}]"))
	name := strings.ToLower(kind)
	template := fmt.Sprintf("selector: {matchLabels: {app: %s} }, template: {metadata: {labels: {app: %[1]s} }, "+
		"spec: {%s } }", name, podSpec)
	return fmt.Sprintf("{apiVersion: apps/v1, kind: %s, metadata: {name: %s}, spec: {%s } }", kind, name,
		joinFragments(requiredFields, strategy, template))
}

func (g manifestGenerator) generateContainer(name string, mounts []string) string {
	var variables []string
	for _, variable := range g.pickSome(0, "FIRST", "SECOND") {
		source := g.pickOne("value: one", "value: ''", "valueFrom: {fieldRef: {fieldPath: metadata.name} }",
			"valueFrom: {secretKeyRef: {name: files, key: a, optional: true} }")
		variables = append(variables, fmt.Sprintf("{name: %s, %s }", variable, source))
	}
	ports := g.pickSome(0, "{name: http, containerPort: "+g.pickOne("8080", "8081")+"}",
		"{name: dns, containerPort: 53, protocol: "+g.pickOne("TCP", "UDP")+"}")
	return "{" + joinFragments("name: "+name, "image: 'app:"+g.pickOne("1", "2")+"'", formatList("env", variables),
		formatList("ports", ports), formatList("volumeMounts", mounts),
		g.generateProbe("livenessProbe"), g.generateProbe("readinessProbe"),
		g.pickOne("", "lifecycle: {preStop: {exec: {command: [stop]} } }",
			"lifecycle: {preStop: {httpGet: {port: 8080} } }"),
		g.pickOne("", "resources: {}", "resources: {limits: {cpu: 0.5} }")) + " }"
}

func (g manifestGenerator) generateProbe(field string) string {
	handler := g.pickOne("", "httpGet: {port: 8080}", "httpGet: {port: 8443, path: /health, scheme: HTTPS}",
		"tcpSocket: {port: 8080}", "exec: {command: [check]}", "grpc: {port: 9090}")
	if handler == "" {
		return ""
	}
	return field + ": {" + joinFragments(handler, g.pickOne("", "periodSeconds: 5")) + " }"
}

func (g manifestGenerator) generateService(name string) string {
	const selector = "selector: {app: deployment}, "
	exposure := g.pickOne(
		selector+"sessionAffinity: None",
		selector+"type: ClusterIP, sessionAffinity: ClientIP",
		selector+"type: NodePort",
		selector+"type: NodePort, externalTrafficPolicy: Local",
		selector+"type: LoadBalancer",
		selector+"type: LoadBalancer, externalTrafficPolicy: Local, loadBalancerSourceRanges: [10.0.0.0/8]",
		selector+"type: LoadBalancer, allocateLoadBalancerNodePorts: false",
		"type: ExternalName, externalName: example.test")
	// Only one Service in 12 is headless or has a loadBalancerClass, because most changes to these fields fail with both
	// Cairn and Helm, which ends the comparison of the manifest pair.
	if g.random.IntN(12) == 0 {
		exposure = selector + g.pickOne("clusterIP: None", "type: LoadBalancer, loadBalancerClass: example.test/balancer")
	}
	ports := g.pickSome(1,
		"{"+joinFragments("name: "+g.pickOne("http", "web"), "port: "+g.pickOne("80", "81"),
			g.pickOne("", "targetPort: http", "targetPort: 8080"))+"}",
		"{name: dns, port: 53, protocol: "+g.pickOne("TCP", "UDP")+"}")
	return fmt.Sprintf("{apiVersion: v1, kind: Service, metadata: {name: %s}, spec: {%s, %s } }", name, exposure,
		formatList("ports", ports))
}

func (g manifestGenerator) generateHooks() (hooks []string) {
	for _, name := range g.pickSome(0, "hook-a", "hook-b", "hook-job") {
		events := g.pickSome(1, "pre-install", "post-install", "pre-upgrade", "post-upgrade", "pre-rollback",
			"post-rollback")
		annotations := joinFragments(fmt.Sprintf("helm.sh/hook: %q", strings.Join(events, ",")),
			g.pickOne("", "helm.sh/hook-weight: '-1'"),
			g.pickOne("", "helm.sh/hook-delete-policy: before-hook-creation",
				"helm.sh/hook-delete-policy: 'before-hook-creation,hook-succeeded'"))
		if name == "hook-job" {
			hooks = append(hooks, newJob(name, "job:"+g.pickOne("1", "2"), annotations, ""))
			continue
		}
		hooks = append(hooks,
			fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {name: %s, annotations: {%s} }, "+
				"data: {revision: '{{ .Release.Revision }}'} }", name, annotations))
	}
	return hooks
}
