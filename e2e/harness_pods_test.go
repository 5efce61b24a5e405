package e2e

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
)

// listPods returns the name and UID of each pod in the test's namespace.
func (env *testEnv) listPods() string {
	env.Helper()
	return env.runKubectl("get", "pods", "-o", `jsonpath={range .items[*]}{.metadata.name} {.metadata.uid}{"\n"}{end}`)
}

// registerPodHandler runs handler in place of the containers of each pod whose name starts with prefix.
func (env *testEnv) registerPodHandler(prefix string, handler func(*corev1.Pod) error) {
	env.Cleanup(env.cluster.OnPod(func(pod *corev1.Pod) error {
		if pod.Namespace != env.id || !strings.HasPrefix(pod.Name, prefix) {
			return nil
		}
		return handler(pod)
	}))
}

// blockPods keeps pods whose names start with prefix from becoming ready or completing until unblockPods is called.
func (env *testEnv) blockPods(prefix string) (unblockPods func()) {
	blocked, unblockPods := context.WithCancel(context.Background())
	env.Cleanup(unblockPods)
	env.registerPodHandler(prefix, func(*corev1.Pod) error {
		<-blocked.Done()
		return nil
	})
	return unblockPods
}

// traceJobs records each run of a Job whose name starts with prefix, with the value of the ConfigMap at that time.
// getTrace returns the runs as "job=value job=value".
func (env *testEnv) traceJobs(prefix, configMapName string) (getTrace func() string) {
	var mu sync.Mutex
	var runs []string
	env.registerPodHandler(prefix, func(pod *corev1.Pod) error {
		mu.Lock()
		defer mu.Unlock()
		runs = append(runs, pod.Labels["job-name"]+"="+env.getField("configmap/"+configMapName, ".data.value"))
		return nil
	})
	return func() string {
		mu.Lock()
		defer mu.Unlock()
		return strings.Join(runs, " ")
	}
}

// countPodStarts returns a counter of the started pods whose names start with prefix.
func (env *testEnv) countPodStarts(prefix string) *atomic.Int32 {
	count := new(atomic.Int32)
	env.registerPodHandler(prefix, func(*corev1.Pod) error {
		count.Add(1)
		return nil
	})
	return count
}
