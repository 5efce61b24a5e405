package health

import (
	"fmt"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/json"
)

func TestLastExitOfARunningContainerIsNotACause(t *testing.T) {
	const format = `{"status":{"containerStatuses":[{"name":"app","ready":%t,` +
		`"state":{"running":{}},"lastState":{"terminated":{"exitCode":3}}}]}}`
	for isReady, expected := range map[bool]string{false: "container app exited with code 3", true: ""} {
		pod := &unstructured.Unstructured{}
		if err := json.Unmarshal(fmt.Appendf(nil, format, isReady), &pod.Object); err != nil {
			t.Fatal(err)
		}
		if actual := SummarizePod(pod); actual.LastExit != expected || actual.Cause != "" {
			t.Errorf("ready %t: LastExit is %q and Cause is %q, expected %q and none", isReady, actual.LastExit,
				actual.Cause, expected)
		}
	}
}
