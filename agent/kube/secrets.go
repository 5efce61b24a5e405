package kube

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
)

// Secrets returns a typed client that uses protobuf. Helm's release records are large, and JSON would add another layer
// of base64 to them. The caller must pass its errors to ClassifyError.
func (c *Client) Secrets(namespace string) corev1client.SecretInterface {
	return c.core.Secrets(namespace)
}

// WriteSecret creates secret if create is true, and otherwise updates it. It returns only the resulting metadata.
func (c *Client) WriteSecret(
	ctx context.Context, namespace string, secret *corev1.Secret, create bool,
) (_ *unstructured.Unstructured, err error) {
	if create {
		secret, err = c.Secrets(namespace).Create(ctx, secret, metav1.CreateOptions{FieldManager: FieldManager})
	} else {
		secret, err = c.Secrets(namespace).Update(ctx, secret, metav1.UpdateOptions{FieldManager: FieldManager})
	}
	if err != nil {
		return nil, ClassifyError(err)
	}
	secret.ManagedFields = nil
	metadata, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&secret.ObjectMeta)
	return &unstructured.Unstructured{Object: map[string]any{"metadata": metadata}}, err
}
