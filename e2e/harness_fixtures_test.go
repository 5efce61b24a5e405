package e2e

import (
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"strings"

	"filippo.io/age"
	admissionv1 "k8s.io/api/admission/v1"
)

// newManifestRelease returns the files of a release that has no chart, in the test's namespace. spec is appended to its
// release.yaml.
func newManifestRelease(directory, spec string, objects ...string) files {
	return files{
		directory + "/release.yaml":       "namespace: $ID\n" + spec,
		directory + "/manifests/all.yaml": strings.Join(objects, "\n---\n"),
	}
}

// newChartRelease returns the files of a release with a local chart whose only template contains objects.
func newChartRelease(directory, spec string, objects ...string) files {
	return files{
		directory + "/release.yaml":             "namespace: $ID\nchart: ./chart\n" + spec,
		directory + "/chart/Chart.yaml":         newChartYAML(path.Base(directory), "1.0.0"),
		directory + "/chart/templates/all.yaml": strings.Join(objects, "\n---\n"),
	}
}

func newChartYAML(name, version string) string {
	return fmt.Sprintf("apiVersion: v2\nname: %s\nversion: %s\nappVersion: %[2]s\n", name, version)
}

// newAppRelease returns the files of a release that uses appChart.
func newAppRelease(directory, spec, values string) files {
	return files{
		directory + "/release.yaml": "namespace: $ID\nchart: /charts/app\n" + spec,
		directory + "/values.yaml":  values,
	}
}

var appChart = prefixPaths("charts/app", appChartFiles)

func prefixPaths(directory string, fileSet files) files {
	prefixed := files{}
	for name, content := range fileSet {
		prefixed[path.Join(directory, name)] = content
	}
	return prefixed
}

var appChartFiles = files{
	"Chart.yaml":  newChartYAML("app", "1.0.0"),
	"values.yaml": "replicas: 1\nimage: app:1\nmessage: default\nenv: {}\nextra: []\n",
	"templates/all.yaml": `
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ .Release.Name }}}
data: {value: {{ .Values.message | quote }}}
---
apiVersion: v1
kind: Service
metadata: {name: {{ .Release.Name }}}
spec:
  selector: {app: {{ .Release.Name }}}
  ports: [{name: http, port: 80}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
  labels: {app: {{ .Release.Name }}}
spec:
  replicas: {{ .Values.replicas }}
  selector: {matchLabels: {app: {{ .Release.Name }}}}
  template:
    metadata: {labels: {app: {{ .Release.Name }}}}
    spec:
      containers:
        - name: app
          image: {{ .Values.image }}
          resources: {limits: {cpu: 0.5}}
          env:
          {{- range $name, $value := .Values.env }}
            - {name: {{ $name }}, value: {{ $value | quote }}}
          {{- end }}
{{- range .Values.extra }}
---
{{ toYaml . }}
{{- end }}
`,
}

// JSONPaths into the Deployment of appChart.
const (
	imagePath = ".spec.template.spec.containers[0].image"
	envPath   = ".spec.template.spec.containers[0].env[*].name"
)

func newConfigMap(name, value string) string {
	return fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {name: %s}, data: {value: %q}}", name, value)
}

// newDeployment returns a Deployment with one container. container has the container's fields other than its name.
func newDeployment(name, container string) string {
	return fmt.Sprintf(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: %s},
  spec: {replicas: 1, selector: {matchLabels: {app: %[1]s} },
  template: {metadata: {labels: {app: %[1]s} }, spec: {containers: [{name: app, %s}] } } } }`, name, container)
}

func newStatefulSet(name, size, extraSpec string) string {
	return fmt.Sprintf(`{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: %s},
  spec: {%s serviceName: %[1]s, selector: {matchLabels: {app: %[1]s} },
  template: {metadata: {labels: {app: %[1]s} }, spec: {containers: [{name: db, image: db}] } },
  volumeClaimTemplates: [{metadata: {name: data},
    spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: %[3]s} } } }] } }`,
		name, extraSpec, size)
}

func newPVC(name string) string {
	return fmt.Sprintf("{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: %s}, "+
		"spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi} } } }", name)
}

// newPV returns a PersistentVolume named $ID-name. Only claims with the storage class $ID bind to it.
func newPV(name string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: PersistentVolume, metadata: {name: $ID-%s},
  spec: {storageClassName: $ID, capacity: {storage: 1Gi},
  accessModes: [ReadWriteOnce], csi: {driver: example.test, volumeHandle: %[1]s} } }`, name)
}

// newJob returns a Job. annotations and spec are entries of YAML flow mappings, without the braces.
func newJob(name, image, annotations, spec string) string {
	return fmt.Sprintf(`{apiVersion: batch/v1, kind: Job, metadata: {name: %s, annotations: {%s} },
  spec: {%s backoffLimit: 0,
  template: {spec: {restartPolicy: Never, containers: [{name: job, image: %q}] } } } }`, name, annotations, spec, image)
}

// newCRD returns a CRD for kind in the API group $ID.example.test. properties is the schema of its spec.
func newCRD(kind, properties string) string {
	return newCRDWithVersions(kind, newCRDVersion("v1", true, true, properties))
}

func newCRDVersion(name string, served, storage bool, properties string) string {
	return fmt.Sprintf("{name: %s, served: %t, storage: %t, %s}", name, served, storage, newCRDSchema(properties))
}

func newCRDWithVersions(kind string, versions ...string) string {
	return fmt.Sprintf(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition,
  metadata: {name: %ss.$ID.example.test},
  spec: {group: $ID.example.test, scope: Namespaced, names: {kind: %s, plural: %[1]ss}, versions: [%[3]s] } }`,
		strings.ToLower(kind), kind, strings.Join(versions, ", "))
}

func newCRDSchema(properties string) string {
	return fmt.Sprintf(`subresources: {status: {} }, schema: {openAPIV3Schema: {type: object, properties: {
  status: {type: object, x-kubernetes-preserve-unknown-fields: true}, spec: {type: object, properties: {%s} } } } }`,
		properties)
}

const (
	sizeProperty = "size: {type: integer} "
	// colourPath is the JSONPath of the type of the property colour in a CRD.
	colourPath = ".spec.versions[0].schema.openAPIV3Schema.properties.spec.properties.colour.type"
)

// readyConditionCRD defines Widgets with a Ready printer column, so a Widget is ready only when its Ready condition is
// True.
var readyConditionCRD = newCRDWithVersions("Widget",
	`{name: v1, served: true, storage: true, `+newCRDSchema(sizeProperty)+
		`, additionalPrinterColumns: [{name: Ready, type: string, `+
		`jsonPath: '.status.conditions[?(@.type=="Ready")].status'}]}`)

func newCustomResource(kind, name, spec string) string {
	return fmt.Sprintf("{apiVersion: $ID.example.test/v1, kind: %s, metadata: {name: %s}, spec: {%s} }", kind, name, spec)
}

// Object references for resolveRef. Append a Widget's name to widgetRefPrefix.
const (
	widgetRefPrefix = "widget.$ID.example.test/"
	widgetCRDRef    = "customresourcedefinition/widgets.$ID.example.test"
)

// permanentFreeze is a cluster file with a freeze that always applies to every tier.
var permanentFreeze = files{"clusters/default.yaml": "freezes: [{cron: '* * * * *', for: 1h}]"}

// removeFinalizersPatch is a merge patch that removes all finalizers of an object.
const removeFinalizersPatch = `{"metadata":{"finalizers":null}}`

// generateAgeKey writes a new age key to the file name. It returns the path and a function that encrypts YAML for the
// key with the sops CLI.
func (env *testEnv) generateAgeKey(name string) (file string, encrypt func(plaintext string, flags ...string) string) {
	identity, err := age.GenerateHybridIdentity()
	env.requireNoError(err)
	return env.writeFile(name, identity.String()+"\n"), func(plaintext string, flags ...string) string {
		env.Helper()
		return env.runProgram("", "sops", slices.Concat([]string{"encrypt", "--age", identity.Recipient().String()},
			flags, []string{env.writeFile("plain.yaml", plaintext)})...)
	}
}

func encodeBase64(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

// startAdmissionWebhook serves a mutating webhook for resource in the test's namespace and returns the configuration to
// apply. admit returns a JSON patch or "". If isAvailable is false, the server aborts the request.
func (env *testEnv) startAdmissionWebhook(
	group, resource string, admit func(object []byte) (patch string, isAvailable bool),
) string {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(writer http.ResponseWriter, request *http.Request) {
		var admissionReview admissionv1.AdmissionReview
		if err := json.NewDecoder(request.Body).Decode(&admissionReview); err != nil {
			panic(err)
		}
		patch, isAvailable := admit(admissionReview.Request.Object.Raw)
		if !isAvailable {
			panic(http.ErrAbortHandler)
		}
		admissionReview.Response = &admissionv1.AdmissionResponse{UID: admissionReview.Request.UID, Allowed: true}
		if patch != "" {
			admissionReview.Response.Patch = []byte(patch)
			admissionReview.Response.PatchType = new(admissionv1.PatchTypeJSONPatch)
		}
		_ = json.NewEncoder(writer).Encode(admissionReview)
	}))
	cert, caPEM := env.cluster.ServingCert()
	server.TLS = &tls.Config{Certificates: []tls.Certificate{cert}}
	server.StartTLS()
	env.Cleanup(server.Close)
	return fmt.Sprintf(`{apiVersion: admissionregistration.k8s.io/v1, kind: MutatingWebhookConfiguration,
  metadata: {name: $ID}, webhooks: [{
  name: hook.example.test, admissionReviewVersions: [v1], sideEffects: None, failurePolicy: Fail,
    clientConfig: {url: %q, caBundle: %s},
  namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: $ID} },
  rules: [{apiGroups: [%q], apiVersions: [v1], resources: [%s], operations: [CREATE, UPDATE]}]}]}`, server.URL,
		encodeBase64(string(caPEM)), env.expandID(group), resource)
}
