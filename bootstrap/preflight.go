package bootstrap

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"cairn.dev/cairn/agent"
	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/secret/redact"
	"cairn.dev/cairn/agent/source/git"
	"cairn.dev/cairn/agent/spec"
)

const accessReviewTimeout = 30 * time.Second

var selfSubjectAccessReviews = kube.Resource{
	Group:   "authorization.k8s.io",
	Version: "v1",
	Kind:    "SelfSubjectAccessReview",
	Plural:  "selfsubjectaccessreviews",
}

// checkClusterAdmin returns an error unless client may perform every verb on every resource, as the agent does.
func checkClusterAdmin(ctx context.Context, client *kube.Client) error {
	ctx, cancel := context.WithTimeout(ctx, accessReviewTimeout)
	defer cancel()
	review := selfSubjectAccessReviews.NewObject("", "")
	review.Object["spec"] = map[string]any{"resourceAttributes": map[string]any{"group": "*", "resource": "*", "verb": "*"}}
	response, err := client.Create(ctx, selfSubjectAccessReviews, review)
	if err != nil {
		return fmt.Errorf("cannot access the cluster: %w; check --context, and that kubectl can connect", err)
	}
	if kube.NestedField(response.Object, "status", "allowed") != true {
		return errors.New("the current user is not cluster-admin, which this command requires because the agent has that role; " +
			"use another --context, or ask a cluster administrator to run the command")
	}
	return nil
}

// checkRepository fetches and validates the latest commit with the agent's configuration and credentials. It returns
// the agent block of clusters/NAME.yaml, or the zero value if there is none.
func checkRepository(
	ctx context.Context, config agent.Config, secrets *agentSecrets, redactor *redact.Redactor, console Console,
) (spec.Agent, error) {
	inputs, err := config.Open(redactor)
	if err != nil {
		return spec.Agent{}, err
	}
	defer inputs.Repo.Close()
	head, err := inputs.Repo.GetHead(ctx)
	// deployPublicKey is set only if bootstrap generated or loaded the agent's SSH key, which the user may not have
	// added to the repository yet.
	for secrets.deployPublicKey != "" && errors.As(err, new(git.KeyRejectedError)) {
		if err := promptForDeployKey(ctx, secrets, console); err != nil {
			return spec.Agent{}, err
		}
		head, err = inputs.Repo.GetHead(ctx)
	}
	var commit *git.Commit
	if err == nil {
		commit, err = inputs.Repo.Fetch(ctx, head)
	}
	if err != nil {
		return spec.Agent{}, fmt.Errorf("cannot use --repo: %w", err)
	}

	commitPlan, err := inputs.Compiler.Compile(ctx, commit)
	if err != nil {
		return spec.Agent{}, fmt.Errorf("cannot compile commit %.7s: %w", commit.Hash, err)
	}
	var validationErrors []error
	for _, validationError := range slices.Concat(commitPlan.FatalErrors, commitPlan.ValidationErrors) {
		validationErrors = append(validationErrors, validationError)
	}
	if len(validationErrors) > 0 {
		return spec.Agent{}, fmt.Errorf("commit %.7s is not valid for the cluster %s; "+
			"fix these errors, and run `cairn bootstrap` again:\n%w",
			commit.Hash, config.Cluster, errors.Join(validationErrors...))
	}
	console.PrintLine(fmt.Sprintf("Preflight checks passed: you have cluster-admin permissions, "+
		"commit %.7s is valid for the cluster %s, and its secrets can be decrypted.", commit.Hash, config.Cluster))
	if commitPlan.Agent == nil {
		return spec.Agent{}, nil
	}
	return *commitPlan.Agent, nil
}

// promptForDeployKey prints the agent's public SSH key, and returns an error unless the user confirms that it was
// added to the repository.
func promptForDeployKey(ctx context.Context, secrets *agentSecrets, console Console) error {
	// Store the key before printing it, so that the next run uses the same key.
	if err := secrets.storeDeployKey(ctx); err != nil {
		return err
	}
	console.PrintLine("Add this deploy key to the repository, with read-only access:")
	console.PrintLine(secrets.deployPublicKey)
	if !console.Confirm(ctx, "Have you added it?") {
		return errors.New("the git server rejected the agent's SSH key; " +
			"add the deploy key above, and run `cairn bootstrap` again")
	}
	return nil
}
