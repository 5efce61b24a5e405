package action

import (
	"fmt"
	"slices"
	"testing"

	"cairn.dev/cairn/agent/kube"
)

func TestPruningIsDeferredUntilAllReleasesAreRenderedAndSkipsTransferredObjects(t *testing.T) {
	shop := newTestRelease(t)
	shop.mustDeploy(formatConfigMap("kept", "old"), formatConfigMap("dropped", "old"), formatConfigMap("transferred", "old"))
	shop.peers.hasPendingRenders = true
	result := shop.mustDeploy(formatConfigMap("kept", "new"))
	shop.assertConfigMaps(map[string]string{"kept": "new", "dropped": "old", "transferred": "old"})

	transferredKeys := []kube.Key{kube.ConfigMaps.NewKey(shop.id.Namespace, "transferred")}
	shop.peers = fakePeers{declaredKeys: transferredKeys}
	request := shop.newRequest()
	request.Deployed = result
	shop.requireNoError(testEngine.PruneObjects(t.Context(), request))

	shop.assertHistory("1 superseded", "2 deployed")
	shop.assertConfigMaps(map[string]string{"kept": "new", "dropped": "", "transferred": "old"})
	if actual := shop.getHistory().Last().Metadata.PendingPrune; !slices.Equal(actual, transferredKeys) {
		t.Errorf("PendingPrune is %v, expected %v", actual, transferredKeys)
	}
}

func TestDroppedServiceIsPrunedEarlyIfItsNodePortIsNeeded(t *testing.T) {
	shop := newTestRelease(t)
	nodePort := 30000 + namespaceCount.Add(1)
	formatService := func(name string) string {
		return fmt.Sprintf("apiVersion: v1\nkind: Service\nmetadata: {name: %s}\n"+
			"spec: {type: NodePort, ports: [{port: 80, nodePort: %d}]}", name, nodePort)
	}
	shop.mustDeploy(formatService("old-name"))
	shop.mustDeploy(formatService("new-name"))
	shop.assertHistory("1 superseded", "2 deployed")
}
