package spec

import "testing"

func TestMaskedValuesHaveAPlaceholderForEachSecret(t *testing.T) {
	encrypter := newTestEncrypter(t)
	const liveVariables = `vars:
  fromSecret: {from: Secrets/shop/db, path: "{.data.password}"}
  fromConfigMap: {from: configmap/shop/db, path: "{.data.host}"}`
	repo := baseFiles.withFiles(fileSet{
		"clusters/prod.yaml": encrypter.encrypt("vars: {token: hunter2, login: {user: admin}, zone_unencrypted: east}"),
		shopReleaseFile:      ociRelease + liveVariables,
		shopValuesFile: "url: '${vars.fromSecret}@${vars.fromConfigMap}/${vars.token}'\n" +
			"login: ${vars.login}\nzone: ${vars.zone_unencrypted}",
		"apps/shop/secrets.yaml": encrypter.encrypt("db: {pin: 7391, tls: true, keys: [first], empty: '', port_unencrypted: 5432}"),
	}).loadRepoWith(t, &Loader{Decrypt: encrypter.decrypt})
	release := getRelease(t, requireValid(t, repo), "shop")
	liveValues := map[string]any{"fromSecret": "hunter3", "fromConfigMap": "db.test"}

	maskedValues, err := release.GetMaskedValues(liveValues)
	if err != nil {
		t.Fatal(err)
	}
	assertJSON(t, maskedValues, `{"db":{"empty":"","keys":["cairnplaceholder"],"pin":1,"port_unencrypted":5432,"tls":true},`+
		`"login":{"user":"cairnplaceholder"},"url":"cairnplaceholder@db.test/cairnplaceholder","zone":"east"}`)
	assertJSON(t, getInputs(t, release, liveValues).Values["url"], `"hunter3@db.test/hunter2"`)
}

func TestALiveVariableIsSecretOnlyIfItIsReadFromASecret(t *testing.T) {
	for kind, expected := range map[string]bool{"secret": true, "Secrets": true, "configmap": false} {
		release := loadShopRelease(t, fileSet{
			shopReleaseFile: ociRelease + "vars: {a: {from: " + kind + "/shop/db, path: '{.data.a}'}}",
			shopValuesFile:  "a: ${vars.a}",
		})
		if hasSecrets := release.HasSecrets(); hasSecrets != expected {
			t.Errorf("kind %s: HasSecrets is %t, expected %t", kind, hasSecrets, expected)
		}
	}
}
