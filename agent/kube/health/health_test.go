package health

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"
)

func parseObject(t *testing.T, text string) *unstructured.Unstructured {
	t.Helper()
	object := &unstructured.Unstructured{}
	if err := yaml.Unmarshal([]byte(text), object); err != nil {
		t.Fatal(err)
	}
	return object
}

func TestComputeStatus(t *testing.T) {
	const job = "apiVersion: batch/v1\nkind: Job\n"
	const widget = "apiVersion: x.test/v1\nkind: Widget\nmetadata: {generation: 2}\n"
	const daemonSet = "apiVersion: apps/v1\nkind: DaemonSet\nmetadata: {generation: 2}\n" +
		"spec: {updateStrategy: {type: OnDelete}}\n"
	for _, testCase := range []struct {
		object                 string
		requiresReadyCondition bool
		state                  State
		cause                  string
	}{
		{job + "status: {startTime: '2030-01-01T00:00:00Z', active: 1}", false, Pending, "not finished"},
		{job + "status: {conditions: [{type: Complete, status: 'True'}]}", false, Ready, ""},
		{job + "status: {conditions: [{type: Failed, status: 'True', reason: DeadlineExceeded}]}", false, Failed,
			"DeadlineExceeded"},
		{job + "spec: {suspend: true}", false, Ready, ""},
		{"{apiVersion: v1, kind: PersistentVolumeClaim, status: {phase: Pending}}", false, Ready, ""},
		{"{apiVersion: v1, kind: PersistentVolumeClaim, status: {phase: Lost}}", false, Pending, "Lost"},
		{"{apiVersion: v1, kind: ConfigMap, metadata: {deletionTimestamp: '2030-01-01T00:00:00Z'}}", false, Pending,
			"being deleted"},
		{"{apiVersion: apiregistration.k8s.io/v1, kind: APIService, " +
			" status: {conditions: [{type: Available, status: 'False', reason: MissingEndpoints}]}}", false, Pending,
			"MissingEndpoints"},
		{"{apiVersion: apps/v1, kind: Deployment, metadata: {generation: 2}, spec: {replicas: 0}, " +
			"status: {observedGeneration: 1}}", false, Pending, "generation"},
		{"{apiVersion: apps/v1, kind: Deployment, spec: {replicas: 2}, status: {replicas: 2, updatedReplicas: 1}}",
			false, Pending, "1/2 pods updated"},
		{"{apiVersion: apps/v1, kind: Deployment, spec: {replicas: 1}, status: {replicas: 2, updatedReplicas: 1}}",
			false, Pending, "old pods pending termination: 1"},
		{"{apiVersion: apps/v1, kind: StatefulSet, spec: {replicas: 2, updateStrategy: {type: OnDelete}}, " +
			"status: {replicas: 2, availableReplicas: 1}}", false, Pending, "1/2 pods available"},
		{"{apiVersion: apps/v1, kind: StatefulSet, spec: {replicas: 1, updateStrategy: {type: OnDelete}}, " +
			"status: {replicas: 1, availableReplicas: 1}}", false, Ready, ""},
		{"{apiVersion: apps/v1, kind: StatefulSet, spec: {replicas: 1, updateStrategy: {rollingUpdate: {partition: 1}}}, " +
			"status: {replicas: 1}}", false, Pending, "0/1 pods ready"},
		{daemonSet + "status: {observedGeneration: 2, desiredNumberScheduled: 1, currentNumberScheduled: 1, " +
			"numberAvailable: 1}", false, Ready, ""},
		{daemonSet + "status: {observedGeneration: 2, desiredNumberScheduled: 1, currentNumberScheduled: 1}", false,
			Pending, "0/1 pods available"},
		{daemonSet + "status: {observedGeneration: 1}", false, Pending, "has not observed"},
		{"{apiVersion: v1, kind: ReplicationController, spec: {replicas: 1}}", false, Pending, "0/1 pods created"},
		{"{apiVersion: apps/v1, kind: Deployment, spec: {replicas: 2, paused: true}}", false, Ready, ""},
		{"{apiVersion: apps/v1, kind: Deployment, spec: {replicas: 2, paused: true}, " +
			"status: {replicas: 3, availableReplicas: 2}}", false, Ready, ""},
		{"{apiVersion: apps/v1, kind: Deployment, spec: {replicas: 2, paused: true}, status: {replicas: 2}}", false,
			Pending, "0/2 pods available"},
		{widget + "status: {conditions: [{type: Ready, status: Unknown}, {type: Ready, status: 'True'}, " +
			"{type: Ready, status: 'True'}]}", true, Ready, ""},
		{widget + "status: {conditions: [{type: Ready, status: 'True'}, {type: Ready, status: Unknown}]}", true, Ready, ""},
		{widget + "status: {conditions: [{type: Ready, status: 'True'}, {type: Ready, status: 'False'}]}", true, Pending,
			"its Ready condition is False"},
		{widget + "status: {conditions: [{type: Ready, status: 'False', lastTransitionTime: '2030-01-02T00:00:00Z'}, " +
			"{type: Ready, status: 'True', lastTransitionTime: '2030-01-01T00:00:00Z'}]}", true, Pending, "is False"},
		{widget + "status: {conditions: [{type: Ready, status: 'True', observedGeneration: 2}, " +
			"{type: Ready, status: 'False', observedGeneration: 1}]}", true, Ready, ""},
		{widget + "status: {conditions: [{type: Reconciling, status: 'True', reason: Scaling}]}", false, Pending,
			"its Reconciling condition is True: Scaling"},
		{widget, false, Ready, ""},
		{widget + "status: {observedGeneration: '1'}", false, Pending, "generation"},
		{widget + "status: {observedGeneration: '2'}", false, Ready, ""},
		{widget, true, Pending, "no Ready condition"},
		{widget + "status: {conditions: [{type: Ready, status: 'False', message: no quota}]}", false, Pending, "no quota"},
		{widget + "status: {conditions: [{type: Ready, status: 'True', observedGeneration: 1}]}", true, Pending,
			"has not observed"},
		{widget + "status: {conditions: [{type: Ready, status: 'True', observedGeneration: 2}]}", true, Ready, ""},
	} {
		actual := ComputeStatus(parseObject(t, testCase.object), testCase.requiresReadyCondition)
		if actual.State != testCase.state || !strings.Contains(actual.Cause, testCase.cause) {
			t.Errorf("%s: status is %+v, expected state %d and the cause %q",
				testCase.object, actual, testCase.state, testCase.cause)
		}
	}
}

func TestPodFailureDescriptionOmitsContainerOutput(t *testing.T) {
	for _, testCase := range []struct{ status, expected string }{
		{"containerStatuses: [{state: {waiting: {reason: ContainerCreating}}}]", ""},
		{
			"initContainerStatuses: [{name: init, state: {waiting: {reason: CrashLoopBackOff, message: secret-output}}, " +
				"lastState: {terminated: {exitCode: 137, reason: OOMKilled, message: secret-output}}}]",
			"CrashLoopBackOff: container init exited with code 137 (OOMKilled)",
		},
		{
			"containerStatuses: [{name: app, image: 'shop:2', state: {waiting: {reason: ErrImagePull, message: secret-output}}}]",
			"ErrImagePull: container app, image shop:2",
		},
		{
			"containerStatuses: [{name: app, state: {terminated: {exitCode: 3, message: secret-output}}}]",
			"container app exited with code 3",
		},
		{"conditions: [{type: PodScheduled, status: 'False', reason: Unschedulable}]", "Unschedulable"},
	} {
		pod := parseObject(t, "{apiVersion: v1, kind: Pod, status: {"+testCase.status+"}}")
		if actual := DescribePodFailure(pod); actual != testCase.expected {
			t.Errorf("%s: actual %q, expected %q", testCase.status, actual, testCase.expected)
		}
	}
}

func TestReadyColumnMustSelectTheReadyCondition(t *testing.T) {
	for path, expected := range map[string]bool{
		`.status.conditions[?(@.type=="Ready")].status`:      true,
		`.status.conditions[?(@.type == 'Ready')].status`:    true,
		`.status.conditions[?(@.type=="ReadyToUse")].status`: false,
		`.status.readyReplicas`:                              false,
	} {
		if IsReadyConditionPath(path) != expected {
			t.Errorf("%s: actual %t, expected %t", path, !expected, expected)
		}
	}
}
