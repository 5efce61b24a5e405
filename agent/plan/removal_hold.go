package plan

// RemovalHold is the reason why the removal of a release needs approval. The values are stored in Helm records
// (storage.RemovalHold), so they must not change.
type RemovalHold string

// HoldForPVCs applies to one release that has PersistentVolumeClaims. The other values apply to all the releases that a
// commit removes: HoldForCount above maxUnapprovedRemovals, HoldForMajority for more than half of all releases, and
// HoldForAll for all of them.
const (
	HoldForPVCs     RemovalHold = "claims"
	HoldForCount    RemovalHold = "count"
	HoldForMajority RemovalHold = "majority"
	HoldForAll      RemovalHold = "all"
)

const (
	// maxUnapprovedRemovals is the number of removals in one commit above which HoldForCount applies.
	maxUnapprovedRemovals = 5
	// minMajorityRemovals is the number of removals in one commit below which HoldForMajority does not apply.
	minMajorityRemovals = 3
)

var massRemovalReasons = map[RemovalHold]string{
	HoldForCount:    "more than five releases would be removed at once",
	HoldForMajority: "more than half of the releases would be removed at once",
	HoldForAll:      "all releases would be removed at once",
}

// GetMassRemovalHold returns why removing removedCount of totalCount releases needs approval, or "" if it does not.
func GetMassRemovalHold(removedCount, totalCount int) RemovalHold {
	switch {
	case removedCount > maxUnapprovedRemovals:
		return HoldForCount
	case removedCount > 0 && removedCount == totalCount:
		return HoldForAll
	case removedCount >= minMajorityRemovals && 2*removedCount > totalCount:
		return HoldForMajority
	}
	return ""
}

// GetMassRemovalReason returns the message for GetMassRemovalHold, or "" if no approval is needed.
func GetMassRemovalReason(removedCount, totalCount int) string {
	return massRemovalReasons[GetMassRemovalHold(removedCount, totalCount)]
}
