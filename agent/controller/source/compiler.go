package source

import (
	"context"
	"fmt"
	"os"

	"cairn.dev/cairn/agent/plan"
	"cairn.dev/cairn/agent/render/chart"
	"cairn.dev/cairn/agent/secret/redact"
	"cairn.dev/cairn/agent/secret/sops"
	"cairn.dev/cairn/agent/source/git"
	"cairn.dev/cairn/agent/spec"
)

// CompilerOptions configure a Compiler.
type CompilerOptions struct {
	// Root is the directory of cairn.yaml in the repository.
	Root    string
	Cluster string
	// Namespace is the agent's namespace, in which no release may replace the agent.
	Namespace string
	// KeyFiles and AllowedSignersFile are paths, which are read again for each commit.
	KeyFiles           []string
	AllowedSignersFile string
	Charts             *chart.Store
	// Redactor receives every decrypted value.
	Redactor *redact.Redactor
}

// Compiler compiles a commit into a plan, which is the validated set of releases for this cluster, with the current
// decryption keys. It is not safe for concurrent use.
type Compiler struct {
	options      CompilerOptions
	planCompiler plan.Compiler
	keys         *sops.Keys
	// keysErr is the error of the latest attempt to load keys. It fails only the files that need decryption.
	keysErr error
}

// NewCompiler returns a Compiler. It reads no file.
func NewCompiler(options CompilerOptions) *Compiler {
	compiler := &Compiler{options: options}
	compiler.planCompiler = plan.Compiler{Charts: options.Charts, Loader: &spec.Loader{Decrypt: compiler.decryptFile}}
	return compiler
}

// Compile returns the plan of commit, which includes the commit's validation errors. A returned error is transient, and
// does not mean that the commit is invalid: a git object could not be read, or a key service did not respond.
func (c *Compiler) Compile(ctx context.Context, commit *git.Commit) (*plan.Plan, error) {
	c.reloadKeys()
	compiled, err := c.planCompiler.Compile(ctx, commit.Tree, c.options.Root, c.options.Cluster)
	if err != nil {
		return nil, fmt.Errorf("commit %.7s: %w", commit.Hash, err)
	}
	if err := commit.GetReadError(); err != nil {
		return nil, err
	}
	compiled.CheckAgentConflicts(c.options.Namespace)
	return compiled, nil
}

// ReadCredentialState returns an opaque, non-empty string that changes whenever the keys or the allowed signers do.
func (c *Compiler) ReadCredentialState() string {
	c.reloadKeys()
	signers, _ := os.ReadFile(c.options.AllowedSignersFile) // The fetch reports an unreadable file.
	return fmt.Sprint(c.keys.ListKeyIDs(), c.keysErr, string(signers))
}

func (c *Compiler) reloadKeys() { c.keys, c.keysErr = sops.LoadKeys(c.options.KeyFiles...) }

func (c *Compiler) decryptFile(ctx context.Context, encrypted []byte) ([]byte, error) {
	if c.keysErr != nil {
		return nil, c.keysErr
	}
	decrypted, err := c.keys.Decrypt(ctx, encrypted)
	c.options.Redactor.Add(decrypted.Secrets...)
	return decrypted.YAML, err
}
