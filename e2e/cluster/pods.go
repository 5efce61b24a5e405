package cluster

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
)

// DelayAnnotation is a pod annotation whose value is a duration, such as "2s". The pod runs for that duration before
// it becomes ready or succeeds.
const DelayAnnotation = "standin.cairn.dev/delay"

// OnPod registers callback to simulate the containers of pods, until remove is called. callback receives a copy of
// each starting pod in a separate goroutine, and the pod becomes ready or succeeds only after callback returns. If it
// returns an error, the pod fails, or enters CrashLoopBackOff if its restartPolicy is Always. callback is not called
// for pods whose image name contains "missing" or "crash", which simulate a failed pull and a crash.
func (c *Cluster) OnPod(callback func(*corev1.Pod) error) (remove func()) {
	c.podCallbacks.mu.Lock()
	defer c.podCallbacks.mu.Unlock()
	c.podCallbacks.registered = append(c.podCallbacks.registered, &callback)
	return func() {
		c.podCallbacks.mu.Lock()
		defer c.podCallbacks.mu.Unlock()
		if i := slices.Index(c.podCallbacks.registered, &callback); i >= 0 {
			c.podCallbacks.registered = slices.Delete(c.podCallbacks.registered, i, i+1)
		}
	}
}

// podCallbacks holds the callbacks registered with OnPod.
type podCallbacks struct {
	mu sync.Mutex
	// registered holds pointers so that a callback can be found for removal: functions are not comparable.
	registered []*func(*corev1.Pod) error
}

// callAll calls each callback with a copy of pod, and stops at the first error.
func (p *podCallbacks) callAll(pod *corev1.Pod) error {
	p.mu.Lock()
	callbacks := slices.Clone(p.registered)
	p.mu.Unlock()
	for _, callback := range callbacks {
		if err := (*callback)(pod.DeepCopy()); err != nil {
			return err
		}
	}
	return nil
}

// podWorker is the goroutine that simulates one pod. It is replaced when the pod's inputs change.
type podWorker struct {
	inputs podInputs
	cancel context.CancelFunc
	done   chan struct{}
}

// podInputs holds the fields of a pod whose change restarts its simulation.
type podInputs struct {
	uid         types.UID
	images      string
	terminating bool
}

// handlePodChange starts a podWorker for pod, unless the current worker has the same podInputs.
func (s *simulator) handlePodChange(ctx context.Context, pod *corev1.Pod) {
	if len(pod.Spec.SchedulingGates) > 0 {
		return
	}
	key := cache.MetaObjectToName(pod).String()
	inputs := podInputs{uid: pod.UID, images: joinImageNames(pod), terminating: pod.DeletionTimestamp != nil}
	previous := s.podWorkers[key]
	if previous != nil && previous.inputs == inputs {
		return
	}
	ctx, cancel := context.WithCancel(ctx)
	worker := &podWorker{inputs: inputs, cancel: cancel, done: make(chan struct{})}
	s.podWorkers[key] = worker
	go func() {
		defer close(worker.done)
		if previous != nil {
			previous.cancel()
			<-previous.done
		}
		if s.isNodeNotReady(ctx, getNodeName(pod)) {
			return
		}
		if inputs.terminating {
			s.finishDeletion(ctx, pod)
		} else if !isPodFinished(pod) {
			s.runPod(ctx, pod.DeepCopy())
		}
	}()
}

func (s *simulator) handlePodDeletion(obj any) {
	if key, err := cache.DeletionHandlingMetaNamespaceKeyFunc(obj); err == nil && s.podWorkers[key] != nil {
		s.podWorkers[key].cancel()
		delete(s.podWorkers, key)
	}
}

// runPod binds pod to a node, and sets the status that its image names select.
func (s *simulator) runPod(ctx context.Context, pod *corev1.Pod) {
	if pod.Spec.NodeName == "" {
		pod.Spec.NodeName = getNodeName(pod)
		s.retryWrite(ctx, pod, func() error {
			return s.client.CoreV1().Pods(pod.Namespace).Bind(ctx, &corev1.Binding{
				Name: pod.Name, UID: pod.UID,
				Target: corev1.ObjectReference{Kind: "Node", Name: pod.Spec.NodeName},
			}, metav1.CreateOptions{})
		})
	}
	images := joinImageNames(pod)
	switch {
	case strings.Contains(images, "missing"):
		s.updatePodStatus(ctx, pod, podImagePullFailed, noMessage)
	case strings.Contains(images, "crash") && pod.Spec.RestartPolicy == corev1.RestartPolicyNever:
		s.updatePodStatus(ctx, pod, podFailed, noMessage)
	case strings.Contains(images, "crash"):
		s.updatePodStatus(ctx, pod, podCrashLooping, noMessage)
	default:
		s.runContainers(ctx, pod)
	}
}

// runContainers calls simulateContainers, and updates the status of pod with the result.
func (s *simulator) runContainers(ctx context.Context, pod *corev1.Pod) {
	result := make(chan error, 1)
	go func() { result <- s.simulateContainers(ctx, pod) }()
	// Most pods complete immediately, so the status update to podStarting is sent only after a delay.
	startingTimer := time.After(100 * time.Millisecond)
	successState, failureState := podSucceeded, podFailed
	if pod.Spec.RestartPolicy == corev1.RestartPolicyAlways {
		successState, failureState = podReady, podCrashLooping
	}
	for {
		select {
		case <-ctx.Done():
			return
		case <-startingTimer:
			s.updatePodStatus(ctx, pod, podStarting, noMessage)
		case err := <-result:
			if err != nil {
				s.updatePodStatus(ctx, pod, failureState, err.Error())
			} else {
				s.updatePodStatus(ctx, pod, successState, noMessage)
			}
			return
		}
	}
}

// simulateContainers waits for the duration in the pod's DelayAnnotation, and then calls the OnPod callbacks.
func (s *simulator) simulateContainers(ctx context.Context, pod *corev1.Pod) error {
	if text, ok := pod.Annotations[DelayAnnotation]; ok {
		delay, err := time.ParseDuration(text)
		if err != nil {
			return fmt.Errorf("annotation %s: %w", DelayAnnotation, err)
		}
		sleepWithContext(ctx, delay)
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return s.callbacks.callAll(pod)
}

// finishDeletion deletes a terminating pod with no grace period, as a kubelet does after the containers have stopped.
func (s *simulator) finishDeletion(ctx context.Context, pod *corev1.Pod) {
	// The controller that owns a finalizer, such as the Job controller, may wait for a terminal phase.
	if len(pod.Finalizers) > 0 && !isPodFinished(pod) {
		s.updatePodStatus(ctx, pod, podFailed, "the pod was deleted")
	}
	s.retryWrite(ctx, pod, func() error {
		return s.client.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, metav1.DeleteOptions{
			GracePeriodSeconds: new(int64(0)),
			Preconditions:      &metav1.Preconditions{UID: &pod.UID},
		})
	})
}

func (s *simulator) updatePodStatus(ctx context.Context, pod *corev1.Pod, state podState, message string) {
	s.retryWrite(ctx, pod, func() error {
		// The UID prevents the patch from applying to a recreated pod with the same name.
		patch, err := json.Marshal(map[string]any{
			"metadata": metav1.ObjectMeta{UID: pod.UID},
			"status":   buildPodStatus(pod, state, message),
		})
		if err != nil {
			return err
		}
		pods := s.client.CoreV1().Pods(pod.Namespace)
		_, err = pods.Patch(ctx, pod.Name, types.MergePatchType, patch, metav1.PatchOptions{}, "status")
		return err
	})
}

func joinImageNames(pod *corev1.Pod) string {
	var images []string
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		images = append(images, container.Image)
	}
	return strings.Join(images, " ")
}

func isPodFinished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}
