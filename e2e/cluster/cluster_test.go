package cluster

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
)

const namespace = "default"

var (
	createOptions = metav1.CreateOptions{}
	getOptions    = metav1.GetOptions{}
)

// clusterFixture is the cluster that the subtests share, with an admin client.
type clusterFixture struct {
	*Cluster
	kubernetes.Interface
}

func TestCluster(t *testing.T) {
	startTime := time.Now()
	testCluster, err := Start(t.Context(), Options{Dir: t.TempDir(), NoFsync: true})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(testCluster.Stop)
	t.Logf("started in %s", time.Since(startTime))
	f := clusterFixture{testCluster, kubernetes.NewForConfigOrDie(testCluster.Config)}

	t.Run("parallel subtests", func(t *testing.T) {
		for name, test := range map[string]func(*testing.T){
			"only workloads with a valid image become available": f.testWorkloadAvailability,
			"a Job completes": f.testJobCompletes,
			"a PVC is bound and its volume is reclaimed":         f.testVolumeLifecycle,
			"pod status follows image, delay and restart policy": f.testPodStatus,
			"a callback blocks only its own pod":                 f.testPodCallback,
			"a webhook is reachable by URL but not by Service":   f.testWebhookRouting,
			"the audit log identifies users and writes":          f.testAuditLog,
		} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				test(t)
			})
		}
	})
	t.Run("the simulator and the audit log recover from an API server restart", f.testAPIServerRestart)
}

func TestStartWithMissingExecutableSuggestsMakeTools(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	if _, err := Start(t.Context(), Options{}); err == nil || !strings.Contains(err.Error(), "make tools") {
		t.Fatalf("error = %v, expected it to suggest make tools", err)
	}
}

func (f clusterFixture) testWorkloadAvailability(t *testing.T) {
	ctx := t.Context()
	deployments := f.AppsV1().Deployments(namespace)
	daemonSets := f.AppsV1().DaemonSets(namespace)
	for _, image := range []string{"missing", "web"} {
		mustSucceed(deployments.Create(ctx, &appsv1.Deployment{ObjectMeta: newObjectMeta(image), Spec: appsv1.DeploymentSpec{
			Replicas: new(int32(2)), Selector: newSelector(image),
			Template: newPodTemplate(image, image, corev1.RestartPolicyAlways),
		}}, createOptions))
	}
	mustSucceed(daemonSets.Create(ctx, &appsv1.DaemonSet{ObjectMeta: newObjectMeta("daemon"), Spec: appsv1.DaemonSetSpec{
		Selector: newSelector("daemon"), Template: newPodTemplate("daemon", "daemon", corev1.RestartPolicyAlways),
	}}, createOptions))

	waitForValue(t, int32(2), func() int32 {
		return mustSucceed(deployments.Get(ctx, "web", getOptions)).Status.AvailableReplicas
	})
	waitForValue(t, int32(1), func() int32 {
		return mustSucceed(daemonSets.Get(ctx, "daemon", getOptions)).Status.NumberAvailable
	})
	waitForValue(t, "Pending/ImagePullBackOff Pending/ImagePullBackOff", f.newPodStateGetter(ctx, "missing"))
	availableCount := mustSucceed(deployments.Get(ctx, "missing", getOptions)).Status.AvailableReplicas
	if availableCount != 0 {
		t.Errorf("available replicas with a missing image = %d, expected 0", availableCount)
	}
	panicOnError(deployments.Delete(ctx, "web", metav1.DeleteOptions{}))
	const noPods = ""
	waitForValue(t, noPods, f.newPodStateGetter(ctx, "web"))
}

func (f clusterFixture) testJobCompletes(t *testing.T) {
	jobs := f.BatchV1().Jobs(namespace)
	mustSucceed(jobs.Create(t.Context(), &batchv1.Job{ObjectMeta: newObjectMeta("job"), Spec: batchv1.JobSpec{
		Template: newPodTemplate("job", "job", corev1.RestartPolicyOnFailure),
	}}, createOptions))
	waitForValue(t, true, func() bool {
		return mustSucceed(jobs.Get(t.Context(), "job", getOptions)).Status.CompletionTime != nil
	})
}

func (f clusterFixture) testVolumeLifecycle(t *testing.T) {
	ctx := t.Context()
	statefulSets := f.AppsV1().StatefulSets(namespace)
	claims := f.CoreV1().PersistentVolumeClaims(namespace)
	mustSucceed(statefulSets.Create(ctx, &appsv1.StatefulSet{ObjectMeta: newObjectMeta("db"), Spec: appsv1.StatefulSetSpec{
		Selector: newSelector("db"),
		Template: newPodTemplate("db", "db", corev1.RestartPolicyAlways),
		VolumeClaimTemplates: []corev1.PersistentVolumeClaim{
			{ObjectMeta: newObjectMeta("data"), Spec: corev1.PersistentVolumeClaimSpec{
				AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
				Resources: corev1.VolumeResourceRequirements{
					Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")},
				},
			}},
		},
	}}, createOptions))
	waitForValue(t, int32(1), func() int32 {
		return mustSucceed(statefulSets.Get(ctx, "db", getOptions)).Status.ReadyReplicas
	})
	waitForValue(t, corev1.ClaimBound, func() corev1.PersistentVolumeClaimPhase {
		return mustSucceed(claims.Get(ctx, "data-db-0", getOptions)).Status.Phase
	})

	panicOnError(statefulSets.Delete(ctx, "db", metav1.DeleteOptions{}))
	panicOnError(claims.Delete(ctx, "data-db-0", metav1.DeleteOptions{}))
	waitForValue(t, 0, func() int {
		return len(mustSucceed(f.CoreV1().PersistentVolumes().List(ctx, metav1.ListOptions{})).Items)
	})
}

func (f clusterFixture) testPodStatus(t *testing.T) {
	for i, testCase := range []struct {
		image, delay string
		policy       corev1.RestartPolicy
		expected     string
	}{
		{"app", "1h", corev1.RestartPolicyAlways, "Running/starting"},
		{"app", "200ms", corev1.RestartPolicyAlways, "Running/ready"},
		{"app", "not-a-duration", corev1.RestartPolicyAlways, "Running/CrashLoopBackOff"},
		{"app", "0s", corev1.RestartPolicyNever, "Succeeded/Completed"},
		{"app:crash", "0s", corev1.RestartPolicyAlways, "Running/CrashLoopBackOff"},
		{"app:crash", "0s", corev1.RestartPolicyOnFailure, "Running/CrashLoopBackOff"},
		{"app:crash", "0s", corev1.RestartPolicyNever, "Failed/Error"},
	} {
		testPod := newPod(fmt.Sprint("outcome-", i), testCase.image, testCase.policy)
		testPod.Annotations = map[string]string{DelayAnnotation: testCase.delay}
		testPod.Spec.InitContainers = []corev1.Container{
			{Name: "init", Image: "init"},
			{Name: "sidecar", Image: "sidecar", RestartPolicy: new(corev1.ContainerRestartPolicyAlways)},
		}
		mustSucceed(f.CoreV1().Pods(namespace).Create(t.Context(), testPod, createOptions))
		waitForValue(t, testCase.expected, f.newPodStateGetter(t.Context(), testPod.Name))
	}

	// The pod outcome-4 is the crash-looping one with restartPolicy Always. A valid image must make it ready.
	imagePatch := []byte(`{"spec":{"containers":[{"name":"main","image":"app"}]}}`)
	pods := f.CoreV1().Pods(namespace)
	mustSucceed(pods.Patch(t.Context(), "outcome-4", types.StrategicMergePatchType, imagePatch, metav1.PatchOptions{}))
	waitForValue(t, "Running/ready", f.newPodStateGetter(t.Context(), "outcome-4"))
}

func (f clusterFixture) testPodCallback(t *testing.T) {
	ctx := t.Context()
	result := make(chan error)
	remove := f.OnPod(func(pod *corev1.Pod) error {
		if strings.HasPrefix(pod.Name, "blocked") {
			return <-result
		}
		return nil
	})
	createPodAndWait := func(name, expected string) {
		mustSucceed(f.CoreV1().Pods(namespace).Create(ctx, newPod(name, "app", corev1.RestartPolicyNever), createOptions))
		waitForValue(t, expected, f.newPodStateGetter(ctx, name))
	}
	createPodAndWait("blocked", "Running/starting")
	createPodAndWait("independent", "Succeeded/Completed")
	result <- errors.New("migration failed")
	waitForValue(t, "Failed/Error", f.newPodStateGetter(ctx, "blocked"))
	remove()
	createPodAndWait("blocked-after-removal", "Succeeded/Completed")
}

func (f clusterFixture) testWebhookRouting(t *testing.T) {
	ctx := t.Context()
	cert, caPEM := f.ServingCert()
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusTeapot)
	}))
	server.TLS = &tls.Config{Certificates: []tls.Certificate{cert}}
	server.StartTLS()
	defer server.Close()
	// A headless Service has no cluster IP, so the API server has no address to dial in either routing mode.
	service := &corev1.Service{
		ObjectMeta: newObjectMeta("hook"),
		Spec:       corev1.ServiceSpec{ClusterIP: corev1.ClusterIPNone, Ports: []corev1.ServicePort{{Port: 443}}},
	}
	mustSucceed(f.CoreV1().Services(namespace).Create(ctx, service, createOptions))

	serviceReference := &admissionv1.ServiceReference{Namespace: namespace, Name: service.Name}
	webhookConfigurations := f.AdmissionregistrationV1().ValidatingWebhookConfigurations()
	dryRunOptions := metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}
	for name, testCase := range map[string]struct {
		clientConfig admissionv1.WebhookClientConfig
		expected     string
	}{
		"by-url":     {admissionv1.WebhookClientConfig{URL: &server.URL, CABundle: caPEM}, "status code 418"},
		"by-service": {admissionv1.WebhookClientConfig{Service: serviceReference}, "no endpoints available"},
	} {
		mustSucceed(webhookConfigurations.Create(ctx, &admissionv1.ValidatingWebhookConfiguration{
			ObjectMeta: newObjectMeta(name),
			Webhooks: []admissionv1.ValidatingWebhook{{
				Name: "test.cairn.dev", ClientConfig: testCase.clientConfig, ObjectSelector: newSelector(name),
				SideEffects: new(admissionv1.SideEffectClassNone), AdmissionReviewVersions: []string{"v1"},
				Rules: []admissionv1.RuleWithOperations{{
					Operations: []admissionv1.OperationType{admissionv1.Create},
					APIGroups:  []string{""}, APIVersions: []string{"v1"}, Resources: []string{"secrets"},
				}},
			}},
		}, createOptions))
		waitForValue(t, testCase.expected, func() string {
			secret := &corev1.Secret{ObjectMeta: newObjectMeta(name)}
			_, err := f.CoreV1().Secrets(namespace).Create(ctx, secret, dryRunOptions)
			if !strings.Contains(fmt.Sprint(err), testCase.expected) {
				return fmt.Sprint(err)
			}
			return testCase.expected
		})
	}
}

func (f clusterFixture) testAuditLog(t *testing.T) {
	const user = "TestX/a b" // A user name can contain a slash and a space, like a test name.
	ctx := t.Context()
	dryRun := []string{metav1.DryRunAll}
	config := mustSucceed(clientcmd.BuildConfigFromFlags("", mustSucceed(f.WriteKubeconfig(user))))
	configMaps := kubernetes.NewForConfigOrDie(config).CoreV1().ConfigMaps(namespace)
	mustSucceed(configMaps.List(ctx, metav1.ListOptions{}))

	configMap := &corev1.ConfigMap{ObjectMeta: newObjectMeta("a")}
	since := time.Now()
	mustSucceed(configMaps.Create(ctx, configMap, metav1.CreateOptions{DryRun: dryRun}))
	mustSucceed(configMaps.Create(ctx, configMap, createOptions))
	mustSucceed(f.CoreV1().ConfigMaps(namespace).Get(ctx, "a", getOptions))
	panicOnError(configMaps.Delete(ctx, "a", metav1.DeleteOptions{DryRun: dryRun}))
	panicOnError(configMaps.Delete(ctx, "a", metav1.DeleteOptions{}))
	defer mustSucceed(configMaps.Watch(ctx, metav1.ListOptions{ResourceVersion: "0"})).Stop()

	waitForValue(t, `create configmaps default/a 201 write=false
create configmaps default/a 201 write=true
delete configmaps default/a 200 write=false
delete configmaps default/a 200 write=true
watch configmaps default/ 200 write=false
`, func() (log string) {
		for _, request := range mustSucceed(f.ListAuditRequests(user, since)) {
			log += fmt.Sprintf("%s %s %s/%s %d write=%t\n", request.Verb, request.Resource, request.Namespace,
				request.Name, request.Code, request.IsWrite())
		}
		return log
	})
	for _, request := range mustSucceed(f.ListAuditRequests(AllUsers, time.Time{})) {
		if request.User != user && request.User != "admin" {
			t.Fatalf("audit log request = %+v, expected the user %q or admin", request, user)
		}
	}
}

func (f clusterFixture) testAPIServerRestart(t *testing.T) {
	f.StopAPIServer()
	// A killed API server can leave an incomplete last line in the audit log.
	logFile := mustSucceed(os.OpenFile(f.auditLog.path, os.O_WRONLY|os.O_APPEND, 0))
	mustSucceed(logFile.WriteString(`{"kind":"Eve`))
	panicOnError(logFile.Close())
	panicOnError(f.RestartAPIServer(t.Context()))

	pod := newPod("after-restart", "app", corev1.RestartPolicyAlways)
	mustSucceed(f.CoreV1().Pods(namespace).Create(t.Context(), pod, createOptions))
	waitForValue(t, "Running/ready", f.newPodStateGetter(t.Context(), "after-restart"))
	// testJobCompletes created "job" before the restart.
	for _, name := range []string{"job", "after-restart"} {
		waitForValue(t, true, func() bool {
			return slices.ContainsFunc(mustSucceed(f.ListAuditRequests("admin", time.Time{})), func(request Request) bool {
				return request.IsWrite() && request.Name == name
			})
		})
	}
}

// newPodStateGetter returns a function that lists the pods labeled app, each as "phase/container state".
func (f clusterFixture) newPodStateGetter(ctx context.Context, app string) func() string {
	return func() string {
		var podStates []string
		pods := mustSucceed(f.CoreV1().Pods(namespace).List(ctx, metav1.ListOptions{LabelSelector: "app=" + app}))
		for _, pod := range pods.Items {
			state := "new"
			for _, container := range pod.Status.ContainerStatuses {
				switch {
				case container.State.Waiting != nil:
					state = container.State.Waiting.Reason
				case container.State.Terminated != nil:
					state = container.State.Terminated.Reason
				case container.Ready:
					state = "ready"
				default:
					state = "starting"
				}
			}
			podStates = append(podStates, string(pod.Status.Phase)+"/"+state)
		}
		return strings.Join(podStates, " ")
	}
}

func newObjectMeta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: name, Labels: map[string]string{"app": name}}
}

func newSelector(name string) *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: newObjectMeta(name).Labels}
}

func newPod(name, image string, policy corev1.RestartPolicy) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: newObjectMeta(name), Spec: corev1.PodSpec{
		RestartPolicy: policy, Containers: []corev1.Container{{Name: "main", Image: image}},
	}}
}

func newPodTemplate(name, image string, policy corev1.RestartPolicy) corev1.PodTemplateSpec {
	return corev1.PodTemplateSpec{Labels: newObjectMeta(name).Labels, Spec: newPod(name, image, policy).Spec}
}

// waitForValue polls getActual until it returns expected, and fails the test after two minutes.
func waitForValue[T comparable](t *testing.T, expected T, getActual func() T) {
	t.Helper()
	deadline := time.Now().Add(2 * time.Minute)
	for actual := getActual(); actual != expected; actual = getActual() {
		if time.Now().After(deadline) {
			t.Fatalf("timed out: actual %v, expected %v", actual, expected)
		}
		time.Sleep(50 * time.Millisecond)
	}
}

// mustSucceed returns value, or panics if err is not nil.
func mustSucceed[T any](value T, err error) T {
	panicOnError(err)
	return value
}

func panicOnError(err error) {
	if err != nil {
		panic(err)
	}
}
