package plan

import "testing"

func TestMassRemovalHoldDependsOnCountAndShare(t *testing.T) {
	for _, test := range []struct {
		removedCount, totalCount int
		expected                 RemovalHold
	}{
		{0, 0, ""}, {1, 2, ""}, {2, 3, ""}, {3, 6, ""}, {5, 10, ""}, {5, 1000, ""},
		{1, 1, HoldForAll}, {5, 5, HoldForAll},
		{3, 5, HoldForMajority}, {5, 7, HoldForMajority}, {5, 9, HoldForMajority},
		{6, 6, HoldForCount}, {6, 1000, HoldForCount},
	} {
		if actual := GetMassRemovalHold(test.removedCount, test.totalCount); actual != test.expected {
			t.Errorf("%d of %d releases: hold is %q, expected %q", test.removedCount, test.totalCount, actual, test.expected)
		}
		if reason := GetMassRemovalReason(test.removedCount, test.totalCount); (reason == "") != (test.expected == "") {
			t.Errorf("%d of %d releases: reason is %q, expected the message for hold %q",
				test.removedCount, test.totalCount, reason, test.expected)
		}
	}
}
