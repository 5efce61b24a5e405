package bootstrap

import (
	"testing"

	"cairn.dev/cairn/agent"
)

func TestMergeConfigKeepsForgeUnlessTokenFlagIsEmpty(t *testing.T) {
	installedValues := map[string]any{
		"flags": map[string]any{"forge": "gitea", "forge-url": "https://git.example.test", "poll": "1m"},
	}
	for emptyFlag, expectedForge := range map[string]string{"ca-file": "gitea", "forge-token-file": ""} {
		request := Request{IsFlagSet: func(flag string) bool { return flag == emptyFlag }}
		actual := request.mergeConfig(installedValues)
		if actual.Forge != expectedForge || (actual.ForgeURL == "") != (expectedForge == "") || actual.Poll != "1m" {
			t.Errorf("with --%s=: expected forge %q and poll 1m, actual %+v", emptyFlag, expectedForge, actual)
		}
	}
}

func TestMergeConfigDropsForgeWhenRepositoryHostChanges(t *testing.T) {
	installedValues := map[string]any{
		"flags": map[string]any{"repo": "https://old.test/ops/fleet", "forge": "gitea", "forge-url": "https://old.test"},
	}
	for _, testCase := range []struct{ repo, expectedForge, expectedForgeURL string }{
		{"https://new.test/ops/fleet", "", ""},
		{"https://old.test/ops/other", "gitea", "https://old.test"},
		{"ssh://git@old.test:2222/ops/fleet.git", "gitea", "https://old.test"},
	} {
		request := Request{
			Config:    agent.Config{Repo: testCase.repo},
			IsFlagSet: func(flag string) bool { return flag == "repo" },
		}
		actual := request.mergeConfig(installedValues)
		if actual.Forge != testCase.expectedForge || actual.ForgeURL != testCase.expectedForgeURL {
			t.Errorf("--repo %s: expected forge %q and URL %q, actual %q and %q",
				testCase.repo, testCase.expectedForge, testCase.expectedForgeURL, actual.Forge, actual.ForgeURL)
		}
	}
}
