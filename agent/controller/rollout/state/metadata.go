package state

import (
	"cairn.dev/cairn/agent/helm/storage"
)

// ComputeMetadata returns the metadata that the newest revision should have, and whether it differs from the
// stored metadata. The newest revision must have been written by this agent.
func ComputeMetadata(s *Snapshot) (metadata storage.RevisionMetadata, isChanged bool) {
	last := s.History.Last()
	metadata = *last.Metadata
	// An invalid spec provides no policy or options, so the stored ones stay.
	if s.IsPlanned && s.ValidationError != "" {
		return metadata, false
	}
	if !metadata.Policy.Equal(s.Policy) {
		metadata.Policy = s.Policy
		isChanged = true
	}
	if !s.HasDesiredState() || last.State != storage.Deployed {
		return metadata, isChanged
	}
	if metadata.RolledBackUpgrade != nil && !s.isStillDesired(metadata.RolledBackUpgrade) {
		metadata.RolledBackUpgrade = nil
		isChanged = true
	}
	isConverged := metadata.RolledBackUpgrade == nil && s.matchesDesired(&metadata) && !metadata.Verification.GitPending
	if isConverged && len(metadata.TransferredObjects) > 0 {
		metadata.TransferredObjects = nil
		isChanged = true
	}
	if metadata.Desired.Options != s.Desired.Options {
		metadata.Desired.Options = s.Desired.Options
		isChanged = true
	}
	if isOnlyChartLocationChanged(s, &metadata) {
		metadata.Desired.Inputs = s.Desired.Inputs
		isChanged = true
	}
	return metadata, isChanged
}

// isOnlyChartLocationChanged reports whether git names the deployed chart by another address or directory.
func isOnlyChartLocationChanged(s *Snapshot, metadata *storage.RevisionMetadata) bool {
	deployed := metadata.Desired.Inputs
	isSameChart := s.RenderedChartDigest != "" && s.RenderedChartDigest == metadata.ChartDigest
	return isSameChart && deployed != s.Desired.Inputs && deployed.Values == s.Desired.Inputs.Values
}

// isMetadataStale reports whether ActionUpdateMetadata must run: the stored metadata differs from ComputeMetadata,
// or a crash has left several revisions marked as deployed.
func isMetadataStale(s *Snapshot) bool {
	_, isChanged := ComputeMetadata(s)
	return isChanged || s.History.HasMultipleDeployed()
}
