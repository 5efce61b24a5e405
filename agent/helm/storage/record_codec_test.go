package storage

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	helmchart "helm.sh/helm/v3/pkg/chart"
	"helm.sh/helm/v3/pkg/release"
	"helm.sh/helm/v3/pkg/storage/driver"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
)

// fakeSecretClient holds one Secret, so that Helm's own storage driver can write and read a record.
type fakeSecretClient struct {
	corev1client.SecretInterface
	secret *corev1.Secret
}

func (c *fakeSecretClient) Get(context.Context, string, metav1.GetOptions) (*corev1.Secret, error) {
	return c.secret, nil
}

func (c *fakeSecretClient) Create(_ context.Context, secret *corev1.Secret, _ metav1.CreateOptions) (*corev1.Secret, error) {
	c.secret = secret
	return secret, nil
}

func TestRecordRoundTripsThroughHelmsStorageDriver(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	generateText := func(maxLength int) string {
		var text strings.Builder
		for range random.IntN(maxLength) {
			text.WriteRune([]rune("ab \n\"<é世")[random.IntN(8)])
		}
		return text.String()
	}
	for i := range 12 {
		expected := &release.Release{
			Name:      "shop",
			Namespace: "shop",
			Version:   i + 1,
			Info:      &release.Info{Status: release.StatusDeployed, Notes: generateText(100)},
			Manifest:  generateText(1 + i*i*2500),
			Config:    map[string]any{"a": generateText(100), "b": nil},
			Hooks:     []*release.Hook{{Name: generateText(9)}},
			Chart: &helmchart.Chart{
				Metadata:  &helmchart.Metadata{Name: "app", Version: "1.0.0"},
				Templates: []*helmchart.File{{Name: "t", Data: []byte(generateText(1 + i*3000))}},
			},
		}
		client := &fakeSecretClient{}
		helmDriver := driver.NewSecrets(client)
		if err := helmDriver.Create("key", expected); err != nil {
			t.Fatal(err)
		}
		record, err := decodeRecord(client.secret.Data[recordDataKey])
		if err != nil || record.Chart.Name != "app" {
			t.Fatalf("decoded %+v with error %v, expected a record of the chart app", record, err)
		}
		storedChart, err := record.Chart.Decode()
		if err != nil || !bytes.Equal(storedChart.Templates[0].Data, expected.Chart.Templates[0].Data) {
			t.Fatalf("the chart of record %d changed or has the error %v, expected the original template", i, err)
		}
		if client.secret.Data[recordDataKey], err = record.encode(); err != nil {
			t.Fatal(err)
		}
		actual, err := helmDriver.Get("key")
		if err != nil {
			t.Fatal(err)
		}
		expectedJSON, _ := json.Marshal(expected)
		actualJSON, _ := json.Marshal(actual)
		if !bytes.Equal(actualJSON, expectedJSON) {
			t.Fatalf("record %d has %d bytes of different JSON, expected the original %d bytes",
				i, len(actualJSON), len(expectedJSON))
		}
	}
}

func TestRecordJSONCannotSetAuthenticationFields(t *testing.T) {
	data := compress([]byte(`{"name":"shop","IsAuthentic":true,"Metadata":{"action":"delete"}}`))
	record, err := decodeRecord(base64.StdEncoding.AppendEncode(nil, data))
	if err != nil || record.Name != "shop" || record.IsAuthentic || record.Metadata != nil {
		t.Errorf("decoded %+v with error %v, expected an unauthentic record without metadata", record, err)
	}
}

func TestValidateSizeAcceptsTheLargestRecordThatHelmStores(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	var manifest strings.Builder
	for manifest.Len() < 6<<20 {
		fmt.Fprintf(&manifest, "  - name: metric_%d\n    description: The value of series %x, in units of %d.\n",
			random.IntN(5000), random.Uint64(), random.IntN(20))
	}
	chart := &helmchart.Chart{Metadata: &helmchart.Metadata{Name: "app", Version: "1.0.0"}}
	client := &fakeSecretClient{}
	manifestSize := manifest.Len() / 2
	for range 3 { // Each iteration corrects manifestSize by Helm's compression ratio.
		stored := &release.Release{
			Name: "shop", Info: &release.Info{}, Manifest: manifest.String()[:manifestSize], Chart: chart,
		}
		if err := driver.NewSecrets(client).Create("key", stored); err != nil {
			t.Fatal(err)
		}
		manifestSize = manifestSize * (corev1.MaxSecretSize - 4<<10) / len(client.secret.Data[recordDataKey])
	}
	encoded := client.secret.Data[recordDataKey]
	record, err := decodeRecord(encoded)
	if err != nil {
		t.Fatal(err)
	}
	if err := record.ValidateSize(chart); err != nil {
		t.Errorf("ValidateSize returned %v for a record that Helm stores in %d bytes, expected nil", err, len(encoded))
	}
}
