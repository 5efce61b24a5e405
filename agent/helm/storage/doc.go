// Package storage reads and writes Helm's release Secrets, which are the agent's only durable state.
//
// Each Secret holds one revision of a release in Helm's own format (a Record). Cairn adds a signed annotation with
// its RevisionMetadata, from which an interrupted action can be resumed. A Store watches the labels and annotations of
// all release Secrets, and presents each release as a History of Revisions.
//
// A record is authentic if this agent signed it and it is not older than the release's checkpoint, which identifies the
// last deployed revision (see Trust). The agent applies objects and runs hooks from authentic records only.
package storage
