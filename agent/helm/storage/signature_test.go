package storage

import (
	"maps"
	"testing"

	"helm.sh/helm/v3/pkg/release"
)

func TestSignatureCoversIdentityStatusAndMetadata(t *testing.T) {
	key := NewSigningKey()
	labels := map[string]string{
		"name": "shop", "version": "2", "status": "deployed",
		agentLabel: "cairn-system", inputsLabel: "abc", deployedRevisionLabel: "2",
	}
	annotations := map[string]string{metadataAnnotation: "{}", signatureAnnotation: key.signRecord("shop", labels, "{}")}
	if !key.hasSigned("shop", labels, annotations) {
		t.Fatal("the key does not accept its own signature")
	}
	for name := range labels {
		modified := maps.Clone(labels)
		modified[name] += "1"
		if key.hasSigned("shop", modified, annotations) {
			t.Errorf("the signature is valid with another value of the label %s", name)
		}
	}
	if key.hasSigned("blog", labels, annotations) || NewSigningKey().hasSigned("shop", labels, annotations) {
		t.Error("the signature is valid in another namespace, or under another key")
	}
	annotations[metadataAnnotation] = `{"strays":[]}`
	if key.hasSigned("shop", labels, annotations) {
		t.Error("the signature is valid with other metadata")
	}
	annotations[signatureAnnotation] = SigningKey(nil).signRecord("shop", labels, annotations[metadataAnnotation])
	if SigningKey(nil).hasSigned("shop", labels, annotations) {
		t.Error("a nil key accepts a signature that anyone can compute")
	}
}

func TestContentDigestCoversManifestAndHooksButNotStatus(t *testing.T) {
	newRecord := func() *Record { return &Record{Manifest: "a", Hooks: []*release.Hook{{Manifest: "b"}}} }
	originalDigest := newRecord().ComputeContentDigest()
	for name, modify := range map[string]func(*Record){
		"manifest":      func(record *Record) { record.Manifest = "c" },
		"hook manifest": func(record *Record) { record.Hooks[0].Manifest = "c" },
		"hook event":    func(record *Record) { record.Hooks[0].Events = []release.HookEvent{release.HookPreDelete} },
		"hook weight":   func(record *Record) { record.Hooks[0].Weight = 1 },
		"hook count":    func(record *Record) { record.Hooks = append(record.Hooks, &release.Hook{}) },
		"delete policy": func(record *Record) {
			record.Hooks[0].DeletePolicies = []release.HookDeletePolicy{release.HookFailed}
		},
	} {
		record := newRecord()
		modify(record)
		if record.ComputeContentDigest() == originalDigest {
			t.Errorf("the digest does not cover the %s", name)
		}
	}
	record := newRecord()
	record.Hooks[0].LastRun.Phase = release.HookPhaseSucceeded
	record.Info.Status = release.StatusSuperseded
	if record.ComputeContentDigest() != originalDigest {
		t.Error("the digest changes with the status")
	}
}
