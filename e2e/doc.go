// Package e2e tests the built binary as a black box, through git and a real API server.
//
// The files harness_*_test.go contain the shared helpers, most of which are methods of testEnv. A helper named assert*
// checks the current state once, and a helper named waitFor* polls until waitTimeout. A parameter named substrings is
// matched by checkContains: each substring must be present, or absent if it has the prefix "!". In most arguments, $ID is
// replaced with the test's namespace.
//
// The shared cluster runs no containers, and simulates their status: a pod with the image "missing" stays in
// ImagePullBackOff, and one with the image "crash" exits with an error.
//
// The tests use these terms:
//   - A record is the Secret in which Helm stores one revision of a release.
//   - A foreign release, record or object is one that the agent under test did not create.
//   - An addition is a field of a live object that git does not declare.
//   - The canary is the ConfigMap of canaryRelease. Its drift correction shows that the agent has processed earlier changes.
//   - A forge is a git hosting service, such as GitHub or Gitea.
package e2e
