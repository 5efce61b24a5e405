package commitstatus

import "strings"

// forgeKind describes one kind of git hosting service, such as GitHub.
type forgeKind struct {
	name                 string
	newProvider          func(location repositoryLocation, statusContext string) provider
	maxDescriptionLength int
	requiredPermissions  string // in the terms of the forge's documentation
	hasHourlyLimit       bool   // the forge limits the number of posts per hour
	isPendingImmutable   bool   // the description of a pending status cannot be updated
}

var forgeKinds = map[string]forgeKind{
	"github": {
		name:                 "github",
		newProvider:          newGitHub,
		maxDescriptionLength: 140,
		hasHourlyLimit:       true,
		requiredPermissions:  `the permission "Commit statuses: read and write"`,
	},
	"gitlab": {
		name:                 "gitlab",
		newProvider:          newGitLab,
		maxDescriptionLength: 255,
		isPendingImmutable:   true,
		requiredPermissions:  "the scope api, and a role that may push or merge to the branch",
	},
	"gitea": {
		name:                 "gitea",
		newProvider:          newGitea,
		maxDescriptionLength: 255,
		requiredPermissions:  "the scope write:repository",
	},
	"bitbucket": {
		name:                 "bitbucket",
		newProvider:          newBitbucket,
		maxDescriptionLength: 255,
		hasHourlyLimit:       true,
		requiredPermissions:  "write access to the repository (an API token is written email:token)",
	},
	"bitbucket-server": {
		name:                 "bitbucket-server",
		newProvider:          newBitbucketServer,
		maxDescriptionLength: 255,
		requiredPermissions:  "access to the repository",
	},
	"azure": {
		name:                 "azure",
		newProvider:          newAzure,
		maxDescriptionLength: 255,
		requiredPermissions:  `the scopes "Code (read)" and "Code (status)"`,
	},
}

// detectForgeKind returns the name of the forge kind at a well-known host, or "".
func detectForgeKind(host string) string {
	switch {
	case host == "github.com" || strings.HasSuffix(host, ".ghe.com"):
		return "github"
	case host == "gitlab.com":
		return "gitlab"
	case host == "gitea.com" || host == "codeberg.org":
		return "gitea"
	case host == "bitbucket.org":
		return "bitbucket"
	case host == "dev.azure.com" || strings.HasSuffix(host, ".visualstudio.com"):
		return "azure"
	}
	return ""
}

// hostAliases maps a forge's SSH, API and alternative hosts to its web host.
var hostAliases = map[string]string{
	"ssh.github.com":          "github.com",
	"api.github.com":          "github.com",
	"www.github.com":          "github.com",
	"altssh.gitlab.com":       "gitlab.com",
	"altssh.bitbucket.org":    "bitbucket.org",
	"api.bitbucket.org":       "bitbucket.org",
	"ssh.dev.azure.com":       "dev.azure.com",
	"vs-ssh.visualstudio.com": "dev.azure.com",
}
