package storage

import (
	"fmt"

	"cairn.dev/cairn/agent/kube"
)

// Helm defines this layout of a release Secret.
const (
	recordSecretType = "helm.sh/release.v1"
	recordDataKey    = "release"

	ownerLabel      = "owner"
	ownerLabelValue = "helm"
	nameLabel       = "name"
	versionLabel    = "version"
	statusLabel     = "status"
	modifiedAtLabel = "modifiedAt"
)

// Cairn adds these labels and annotations to a release Secret. The helm CLI copies the labels to the revisions that it
// creates, and drops the annotations from every Secret that it writes. A Secret without metadataAnnotation was
// therefore written by another client.
const (
	// metadataAnnotation holds the RevisionMetadata.
	metadataAnnotation = "cairn.dev/note"
	// signatureAnnotation holds the result of SigningKey.signRecord.
	signatureAnnotation = "cairn.dev/signature"
	// agentLabel holds the namespace of the agent that manages the release.
	agentLabel = "cairn.dev/agent"
	// inputsLabel holds the digest of the revision's Inputs.
	inputsLabel = "cairn.dev/inputs"
	// deployedRevisionLabel holds the revision's own number, once the agent has stored the revision as deployed.
	deployedRevisionLabel = "cairn.dev/sound"
)

// getSecretKey returns the key of the Secret that stores a revision.
func getSecretKey(id kube.Release, version int) kube.Key {
	return kube.Secrets.NewKey(id.Namespace, fmt.Sprintf("sh.helm.release.v1.%s.v%d", id.Name, version))
}
