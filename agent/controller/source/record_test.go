package source

import "testing"

func TestRecordRejectsAnyStoredValueThatDiffers(t *testing.T) {
	record := Record{RepositoryURL: "https://git.example.test/ops/fleet.git", Path: ".", Cluster: "prod"}
	// The keys and the canonical URL are literals, because existing clusters store them in this form.
	const repository = "git.example.test/ops/fleet"
	for _, testCase := range []struct {
		name         string
		stored       map[string]string
		expectsError bool
	}{
		{"no record", nil, false},
		{"equal record", map[string]string{"repository": repository, "path": ".", "cluster": "prod"}, false},
		{"absent path", map[string]string{"repository": repository, "cluster": "prod"}, false},
		{"empty cluster", map[string]string{"repository": repository, "path": ".", "cluster": ""}, true},
		{"other path", map[string]string{"repository": repository, "path": "fleet", "cluster": "prod"}, true},
		{"other repository", map[string]string{"repository": repository + "2", "path": ".", "cluster": "prod"}, true},
	} {
		t.Run(testCase.name, func(t *testing.T) {
			if err := record.checkStoredData(testCase.stored); (err != nil) != testCase.expectsError {
				t.Errorf("the error is %v, expected an error: %t", err, testCase.expectsError)
			}
			recordWithSwitch := record
			recordWithSwitch.AllowSwitch = true
			if err := recordWithSwitch.checkStoredData(testCase.stored); err != nil {
				t.Errorf("with AllowSwitch the error is %v, expected nil", err)
			}
		})
	}
}
