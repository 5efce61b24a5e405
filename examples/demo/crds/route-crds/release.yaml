# This release has no chart. It deploys the plain manifests in manifests/.
namespace: gateway
