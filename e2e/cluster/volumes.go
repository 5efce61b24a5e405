package cluster

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	defaultStorageClassName = "standard"
	provisionerName         = "standin.cairn.dev"
	provisionedByAnnotation = "pv.kubernetes.io/provisioned-by"
)

func (s *simulator) addStorageClass(ctx context.Context) error {
	_, err := s.client.StorageV1().StorageClasses().Create(ctx, &storagev1.StorageClass{
		Name:                 defaultStorageClassName,
		Annotations:          map[string]string{"storageclass.kubernetes.io/is-default-class": "true"},
		Provisioner:          provisionerName,
		AllowVolumeExpansion: new(true),
	}, metav1.CreateOptions{})
	return err
}

// provisionVolume creates a PersistentVolume reserved for claim, if claim has the default storage class.
// kube-controller-manager then binds them.
func (s *simulator) provisionVolume(ctx context.Context, claim *corev1.PersistentVolumeClaim) {
	className := claim.Spec.StorageClassName
	if className == nil || *className != defaultStorageClassName ||
		claim.Spec.VolumeName != "" || claim.DeletionTimestamp != nil {
		return
	}
	name := "pvc-" + string(claim.UID)
	volume := &corev1.PersistentVolume{
		Name: name, Annotations: map[string]string{provisionedByAnnotation: provisionerName},
		Spec: corev1.PersistentVolumeSpec{
			ClaimRef: &corev1.ObjectReference{
				APIVersion: "v1",
				Kind:       "PersistentVolumeClaim",
				Namespace:  claim.Namespace,
				Name:       claim.Name,
				UID:        claim.UID,
			},
			StorageClassName:              defaultStorageClassName,
			Capacity:                      claim.Spec.Resources.Requests,
			AccessModes:                   claim.Spec.AccessModes,
			VolumeMode:                    claim.Spec.VolumeMode,
			PersistentVolumeReclaimPolicy: corev1.PersistentVolumeReclaimDelete,
			PersistentVolumeSource: corev1.PersistentVolumeSource{
				CSI: &corev1.CSIPersistentVolumeSource{Driver: provisionerName, VolumeHandle: name},
			},
		},
	}
	s.retryWrite(ctx, claim, func() error {
		_, err := s.client.CoreV1().PersistentVolumes().Create(ctx, volume, metav1.CreateOptions{})
		return err
	})
}

// reclaimVolume deletes a provisioned volume after its claim has been deleted.
func (s *simulator) reclaimVolume(ctx context.Context, volume *corev1.PersistentVolume) {
	if volume.Annotations[provisionedByAnnotation] != provisionerName ||
		volume.Status.Phase != corev1.VolumeReleased ||
		volume.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimDelete {
		return
	}
	s.retryWrite(ctx, volume, func() error {
		return s.client.CoreV1().PersistentVolumes().Delete(ctx, volume.Name, metav1.DeleteOptions{})
	})
}
