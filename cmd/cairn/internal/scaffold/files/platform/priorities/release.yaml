# yaml-language-server: $schema=../../.cairn/schemas/release.json
# This release has no chart. It deploys the plain manifests in manifests/.
namespace: kube-system
