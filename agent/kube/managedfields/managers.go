package managedfields

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"cairn.dev/cairn/agent/kube"
)

// managerClass is the type of program behind a field manager.
type managerClass int

const (
	unknownManager managerClass = iota
	// interactiveTool is run manually, and never by a hook.
	interactiveTool
	// scriptingTool is run manually or by a hook.
	scriptingTool
	// provisioningTool applies changes that were made manually outside git. See Rules.ManualEditCutoff.
	provisioningTool
	// helmClient installed the object before Cairn adopted it.
	helmClient
	// clusterComponent is a controller of Kubernetes itself. Its additions are kept and not reported.
	clusterComponent
)

// managerRule classifies the field managers whose lower-case name matches pattern. A final * matches any suffix.
type managerRule struct {
	pattern string
	class   managerClass
}

// managerRules is searched in order. A client that sets no field manager gets its User-Agent up to the first slash.
// Any other manager is treated as a controller, because removing a controller's field can break a cluster.
var managerRules = []managerRule{
	{"kube-controller-manager", clusterComponent},            // binds PersistentVolumeClaims, annotates workloads
	{"kube-scheduler", clusterComponent},                     // selects a PersistentVolumeClaim's node
	{"kube-apiserver", clusterComponent},                     // maintains built-in objects
	{"kubelet", clusterComponent},                            // annotates pods and PersistentVolumeClaims
	{"clusterrole-aggregation-controller", clusterComponent}, // fills aggregated roles
	{"cloud-controller-manager", clusterComponent},           // provisions load balancers
	{"csi-*", clusterComponent},                              // the CSI sidecars provision, attach and resize volumes
	{"k3s*", clusterComponent},                               // runs all of the above in one binary
	{"kubelite", clusterComponent},                           // MicroK8s runs all of the above in one binary

	{"kubectl-edit*", interactiveTool},         // needs an editor
	{"k9s*", interactiveTool},                  // terminal UI
	{"dashboard*", interactiveTool},            // Kubernetes Dashboard
	{"kubernetes-dashboard*", interactiveTool}, // Kubernetes Dashboard
	{"headlamp*", interactiveTool},             // web UI
	{"lens*", interactiveTool},                 // desktop UI
	{"openlens*", interactiveTool},             // fork of Lens
	{"freelens*", interactiveTool},             // fork of Lens
	{"node-fetch*", interactiveTool},           // the HTTP library of Lens
	{"mozilla*", interactiveTool},              // any browser behind a proxy
	{"postman*", interactiveTool},              // HTTP client with a UI
	{"googlecloudconsole*", interactiveTool},   // GKE's web UI
	{"portainer*", interactiveTool},            // web UI
	{"octant*", interactiveTool},               // web UI
	{"aptakube*", interactiveTool},             // desktop UI
	{"kubenav*", interactiveTool},              // mobile UI

	{"kubectl*", scriptingTool},           // one name for each subcommand
	{"oc", scriptingTool},                 // OpenShift's kubectl
	{"curl*", scriptingTool},              // HTTP client
	{"wget*", scriptingTool},              // HTTP client
	{"httpie*", scriptingTool},            // HTTP client
	{"python*", scriptingTool},            // Python's HTTP libraries
	{"openapi-generator*", scriptingTool}, // generated clients: Python's, and therefore Ansible's default
	{"openapigenerator*", scriptingTool},  // generated clients
	{"swagger-codegen*", scriptingTool},   // older generated clients

	{"helm*", helmClient},                    // the CLI and Flux's helm-controller
	{"terraform-provider-helm*", helmClient}, // Helm's library takes the name of the binary
	{"before-first-apply*", helmClient},      // the server's owner for the fields of an untracked object

	{"terraform*", provisioningTool},      // kubernetes_manifest applies as "Terraform"; providers use their binary's name
	{"hashicorp*", provisioningTool},      // the User-Agent of Terraform's typed resources is "HashiCorp/1.0"
	{"opentofu*", provisioningTool},       // fork of Terraform
	{"pulumi*", provisioningTool},         // pulumi-kubernetes, with a random suffix, and pulumi-resource-kubernetes
	{"ansible-operator*", unknownManager}, // an Operator SDK controller, not a playbook
	{"ansible*", provisioningTool},        // the field_manager in the kubernetes.core manual
	{"rancher*", provisioningTool},        // Rancher's UI, on the cluster where Rancher runs
	{"agent", provisioningTool},           // Rancher's UI on a downstream cluster, through cattle-cluster-agent
	{"argocd-server*", provisioningTool},  // Argo CD's UI and API; its syncs use argocd-controller
	{"argocd", provisioningTool},          // Argo CD's CLI with --core
}

func classifyManager(name string) managerClass {
	name = strings.ToLower(name)
	index := slices.IndexFunc(managerRules, func(rule managerRule) bool {
		prefix, isPrefix := strings.CutSuffix(rule.pattern, "*")
		return name == prefix || isPrefix && strings.HasPrefix(name, prefix)
	})
	if index < 0 {
		return unknownManager
	}
	return managerRules[index].class
}

// determineRole returns the role of the managedFields entry raw.
func determineRole(raw map[string]any) managerRole {
	switch subresource := kube.NestedString(raw, "subresource"); {
	case subresource == "status":
		return roleStatus
	case subresource != "":
		// A write to another subresource, such as scale, counts as a controller's, whichever program sent it.
		return roleController
	}
	name := kube.NestedString(raw, "manager")
	switch {
	case name == kube.FieldManager && raw["operation"] == "Apply":
		return roleAgent
	case name == kube.FieldManager:
		return roleInstaller
	case name == hookManager:
		return roleHook
	}
	switch class := classifyManager(name); {
	case class == interactiveTool, class == scriptingTool:
		return roleManual
	case class == helmClient, hasAnnotationField(raw, kube.ReleaseNameAnnotation):
		// A manager of any other name that wrote Helm's ownership annotation is assumed to have installed the object.
		return roleInstaller
	case class == provisioningTool:
		return roleProvisioner
	}
	return roleController
}

// resolveEntries returns the entries of live with each roleProvisioner resolved to roleManual, or to roleController if
// its last write precedes r.ManualEditCutoff.
func (r Rules) resolveEntries(live *unstructured.Unstructured) []managedEntry {
	resolved := listEntries(live)
	for index, entry := range resolved {
		if entry.role != roleProvisioner {
			continue
		}
		if entry.getTime().Before(r.ManualEditCutoff) {
			resolved[index].role = roleController
		} else {
			resolved[index].role = roleManual
		}
	}
	return resolved
}
