package cluster

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
)

const simulatedNodeName = "simulated-node"

// simulator simulates the scheduler, the kubelet and a volume provisioner.
type simulator struct {
	client    kubernetes.Interface
	log       *slog.Logger
	callbacks *podCallbacks
	// podWorkers is keyed by namespace/name, and used only by the pod informer's goroutine.
	podWorkers map[string]*podWorker
}

func (c *Cluster) startSimulator(ctx context.Context) error {
	logFile, err := os.OpenFile(c.getPath("simulator.log"), os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	s := &simulator{
		client:     c.systemClient,
		log:        slog.New(slog.NewTextHandler(logFile, nil)),
		callbacks:  &c.podCallbacks,
		podWorkers: map[string]*podWorker{},
	}
	// client-go uses the context's logger, so its output goes to the log file instead of the terminal.
	runCtx, cancel := context.WithCancel(logr.NewContextWithSlogLogger(context.Background(), s.log))
	c.stopSimulator = func() {
		cancel()
		logFile.Close()
	}
	// The node and the storage class already exist after RestoreEtcd.
	if err := s.addNode(ctx); err != nil && !apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("add the node: %w", err)
	}
	if err := s.addStorageClass(ctx); err != nil && !apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("add the storage class: %w", err)
	}
	s.startInformer(runCtx, "pods", &corev1.Pod{}, func(obj any) {
		s.handlePodChange(runCtx, obj.(*corev1.Pod))
	}, s.handlePodDeletion)
	s.startInformer(runCtx, "persistentvolumeclaims", &corev1.PersistentVolumeClaim{}, func(obj any) {
		go s.provisionVolume(runCtx, obj.(*corev1.PersistentVolumeClaim))
	}, nil)
	s.startInformer(runCtx, "persistentvolumes", &corev1.PersistentVolume{}, func(obj any) {
		go s.reclaimVolume(runCtx, obj.(*corev1.PersistentVolume))
	}, nil)
	return nil
}

// addNode creates the simulated node. It has no address, so that no component tries to connect to a kubelet.
func (s *simulator) addNode(ctx context.Context) error {
	nodes := s.client.CoreV1().Nodes()
	_, err := nodes.Create(ctx, &corev1.Node{
		Name: simulatedNodeName,
		Labels: map[string]string{
			corev1.LabelHostname:   simulatedNodeName,
			corev1.LabelOSStable:   "linux",
			corev1.LabelArchStable: "amd64",
		},
		Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{
			{Type: corev1.NodeReady, Status: corev1.ConditionTrue, LastTransitionTime: metav1.Now()},
		}},
	}, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	// An admission plugin adds the not-ready taint to every new node.
	patch := []byte(`{"spec":{"taints":null}}`)
	_, err = nodes.Patch(ctx, simulatedNodeName, types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}

// startInformer watches a resource of the core group, and calls onChange and onDelete sequentially.
func (s *simulator) startInformer(
	ctx context.Context, resource string, objectType runtime.Object, onChange, onDelete func(obj any),
) {
	restClient := s.client.CoreV1().RESTClient()
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(restClient, resource, metav1.NamespaceAll, fields.Everything()),
		ObjectType:    objectType,
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc:    onChange,
			UpdateFunc: func(_, obj any) { onChange(obj) },
			DeleteFunc: onDelete,
		},
	})
	go informer.RunWithContext(ctx)
}

// retryWrite retries write with backoff until it succeeds or returns NotFound, AlreadyExists or Conflict, so that the
// simulator tolerates API server restarts. Writes have no resourceVersion, so a conflict means that object was
// recreated or that an earlier attempt succeeded.
func (s *simulator) retryWrite(ctx context.Context, object metav1.Object, write func() error) {
	for backoff := 100 * time.Millisecond; ctx.Err() == nil; backoff = min(2*backoff, 2*time.Second) {
		err := write()
		if err == nil || apierrors.IsNotFound(err) || apierrors.IsAlreadyExists(err) || apierrors.IsConflict(err) {
			return
		}
		s.log.Warn("write failed", "namespace", object.GetNamespace(), "name", object.GetName(), "error", err)
		sleepWithContext(ctx, backoff)
	}
}

func sleepWithContext(ctx context.Context, duration time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(duration):
	}
}
