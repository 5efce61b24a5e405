// Package v1alpha1 defines the custom resources in which the agent reports its status: one Sync, and one Release for
// each release. They have no spec, and deleting one uninstalls nothing.
//
// The field comments are published as the CRDs' descriptions, so they use the JSON names. Run `make generate` after
// changing a type or a comment.
//
// An upgraded agent reads the objects that its predecessor wrote, and a rolled-back agent reads its successor's. So
// every field is optional, and no JSON key is ever removed. Lists and nested structs are atomic: a server-side apply
// that omits a granular struct can set that field to null.
//
// The status is not a subresource, so that one request creates an object together with its status.
//
// +groupName=cairn.dev
// +kubebuilder:object:generate=true
// +kubebuilder:validation:Optional
package v1alpha1
