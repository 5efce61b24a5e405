package agent

import (
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"cairn.dev/cairn/agent/controller/source"
	"cairn.dev/cairn/agent/render/chart"
	"cairn.dev/cairn/agent/report/commitstatus"
	"cairn.dev/cairn/agent/secret/redact"
	"cairn.dev/cairn/agent/secret/sops"
	"cairn.dev/cairn/agent/source/git"
	"cairn.dev/cairn/agent/spec/schedule"
)

// maxPathLikeLength is the length from which a flag value is assumed to be a credential, and not a path.
const maxPathLikeLength = 200

// Config holds the flags of `cairn agent`. Credentials are given as paths of files, which are read again on each use.
type Config struct {
	// Repo is the git URL, Ref is the branch or tag, and Path is the directory of cairn.yaml in the repository.
	Repo, Ref, Path string
	// Cluster is the name by which the repository refers to this cluster.
	Cluster string
	// Poll is the poll schedule, in the syntax of schedule.ParsePoll.
	Poll string
	// Namespace is the agent's own namespace.
	Namespace string
	// Listen is the address of the HTTP server.
	Listen string

	// KeyFiles hold the keys that decrypt SOPS files.
	KeyFiles                                     []string
	GitTokenFile, SSHKeyFile, KnownHosts, CAFile string
	RegistryConfig, AllowedSigners               string
	WebhookSecretFile                            string
	// The forge is the git hosting service, such as GitHub, to which the agent posts commit statuses.
	Forge, ForgeURL, ForgeTokenFile string

	// SwitchSource allows a repository, path or cluster name that differs from the source.Record in the cluster.
	SwitchSource bool
	// Once makes the agent exit when the rollout of one commit has finished.
	Once bool
}

// GetRootPath returns Path as a clean, slash-separated path relative to the root of the repository.
func (c Config) GetRootPath() string { return path.Clean(strings.Trim(filepath.ToSlash(c.Path), "/")) }

// GetSourceRecord returns the identity of the configured source.
func (c Config) GetSourceRecord() source.Record {
	return source.Record{
		Namespace:     c.Namespace,
		RepositoryURL: c.Repo,
		Path:          c.GetRootPath(),
		Cluster:       c.Cluster,
		AllowSwitch:   c.SwitchSource,
	}
}

// Inputs holds the components that fetch and compile commits. None of them accesses the cluster.
type Inputs struct {
	Repo     *git.Repo
	Compiler *source.Compiler

	charts *chart.Store
	// forge is nil unless commit statuses are enabled.
	forge          *commitstatus.Forge
	pollSchedule   schedule.Poll
	cacheDirectory string
}

// Open validates the configuration, checks that its files exist, and constructs the Inputs. It does not use the network.
func (c Config) Open(redactor *redact.Redactor) (*Inputs, error) {
	if problems := validation.IsDNS1123Label(c.Namespace); len(problems) > 0 {
		return nil, fmt.Errorf("--namespace: %s", problems[0])
	}
	if c.Repo == "" {
		return nil, errors.New("--repo is required")
	}
	pollSchedule, err := schedule.ParsePoll(c.Poll)
	if err != nil {
		return nil, fmt.Errorf("--poll: %w", err)
	}
	if err := c.checkCredentialFiles(); err != nil {
		return nil, err
	}
	cacheDirectory, err := EnsureCacheDirectory()
	if err != nil {
		return nil, err
	}
	forge, err := c.newForge()
	if err != nil {
		return nil, err
	}
	repository, err := c.newRepository(cacheDirectory, forge)
	if err != nil {
		return nil, err
	}
	charts := chart.NewStore(chart.Options{
		CacheDirectory: filepath.Join(cacheDirectory, "charts"),
		RegistryConfig: c.RegistryConfig,
		CAFile:         c.CAFile,
	})
	compiler := source.NewCompiler(source.CompilerOptions{
		Root:               c.GetRootPath(),
		Cluster:            c.Cluster,
		Namespace:          c.Namespace,
		KeyFiles:           c.KeyFiles,
		AllowedSignersFile: c.AllowedSigners,
		Charts:             charts,
		Redactor:           redactor,
	})
	return &Inputs{
		Repo:           repository,
		Compiler:       compiler,
		charts:         charts,
		forge:          forge,
		pollSchedule:   pollSchedule,
		cacheDirectory: cacheDirectory,
	}, nil
}

func (c Config) checkCredentialFiles() error {
	for _, file := range []string{
		c.GitTokenFile, c.SSHKeyFile, c.KnownHosts, c.CAFile,
		c.RegistryConfig, c.AllowedSigners, c.ForgeTokenFile, c.WebhookSecretFile,
	} {
		if _, err := os.Stat(file); file != "" && err != nil {
			return newMissingFileError(file)
		}
	}
	if _, err := sops.LoadKeys(c.KeyFiles...); err != nil {
		return fmt.Errorf("--key-file: %w", err)
	}
	return nil
}

// newMissingFileError includes flagValue only if it resembles a path, because it may be the credential itself.
func newMissingFileError(flagValue string) error {
	if strings.ContainsAny(flagValue, `/\.`) && len(flagValue) < maxPathLikeLength {
		return fmt.Errorf("file %s does not exist or is not accessible; check the flag that names it", flagValue)
	}
	return errors.New("the value of a credential flag is not an existing file; " +
		"pass the path of a file that contains the credential, not the credential itself")
}

// newForge returns nil if commit statuses are not configured.
func (c Config) newForge() (*commitstatus.Forge, error) {
	if c.ForgeTokenFile == "" {
		if c.Forge != "" || c.ForgeURL != "" {
			return nil, errors.New("--forge and --forge-url configure commit statuses, which require --forge-token-file")
		}
		return nil, nil
	}
	return commitstatus.New(commitstatus.Config{
		Kind:      c.Forge,
		URL:       c.ForgeURL,
		Repo:      c.Repo,
		Cluster:   c.Cluster,
		TokenFile: c.ForgeTokenFile,
		CAFile:    c.CAFile,
	})
}

func (c Config) newRepository(cacheDirectory string, forge *commitstatus.Forge) (*git.Repo, error) {
	gitConfig := git.Config{
		URL:                c.Repo,
		Ref:                c.Ref,
		TokenFile:          c.GitTokenFile,
		SSHKeyFile:         c.SSHKeyFile,
		KnownHostsFile:     c.KnownHosts,
		CAFile:             c.CAFile,
		AllowedSignersFile: c.AllowedSigners,
		Dir:                cacheDirectory,
	}
	// A GitHub App's installation token also authenticates git over HTTP.
	needsHTTPToken := c.GitTokenFile == "" && strings.HasPrefix(c.Repo, "http")
	if forge != nil && needsHTTPToken && commitstatus.IsGitHubApp(c.ForgeTokenFile) {
		gitConfig.Token = forge.GetGitToken
	}
	return git.New(gitConfig)
}

// EnsureCacheDirectory returns the directory for fetched charts and git objects, and creates it if it is missing.
func EnsureCacheDirectory() (string, error) {
	directory, err := os.UserCacheDir()
	if err == nil {
		directory = filepath.Join(directory, "cairn")
		err = os.MkdirAll(directory, 0o700)
	}
	if err != nil {
		return "", fmt.Errorf("cannot create the cache directory: %w; set XDG_CACHE_HOME to a writable directory", err)
	}
	return directory, nil
}
