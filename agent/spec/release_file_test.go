package spec

import "testing"

func TestUnknownFieldsSetting(t *testing.T) {
	for setting, expectedDrop := range map[string]bool{
		"":                    false,
		"unknownFields: fail": false,
		"unknownFields: drop": true,
		"clusters: {prod: {unknownFields: drop}}":                      true,
		"clusters: {dev: {unknownFields: drop}}":                       false,
		"unknownFields: drop\nclusters: {prod: {unknownFields: null}}": false,
	} {
		repo := requireValid(t, baseFiles.withFiles(fileSet{shopReleaseFile: ociRelease + setting}).loadRepo(t))
		if drop := getRelease(t, repo, "shop").DropUnknownFields; drop != expectedDrop {
			t.Errorf("%q: DropUnknownFields is %t, expected %t", setting, drop, expectedDrop)
		}
	}
	assertErrors(t,
		baseFiles.withFiles(fileSet{shopReleaseFile: ociRelease + "unknownFields: dorp"}).loadRepo(t).ListValidationErrors(),
		shopReleaseFile+":3: *drop")
}
