package plan

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"cairn.dev/cairn/agent/retry"
	"cairn.dev/cairn/agent/source/tree"
	"cairn.dev/cairn/agent/spec"
)

// encryptedFileCount is the number of encrypted files in the tree that newEncryptedTree returns.
const encryptedFileCount = 3

// newEncryptedTree returns a repository whose cluster file and two values files look encrypted. Their
// contents differ, so each has its own cache entry.
func newEncryptedTree(t *testing.T) *tree.Tree {
	t.Helper()
	const (
		ciphertext  = "ENC[AES256_GCM,data:AA==,iv:AA==,tag:AA==,type:str]"
		sopsBlock   = "\nsops: {mac: '" + ciphertext + "', version: 3.13.3}\n"
		releaseFile = "chart: oci://registry.test/app\nversion: 1.0.0\n"
	)
	return writeTree(t, map[string]string{
		"cairn.yaml":             "",
		"clusters/prod.yaml":     "vars: {token: '" + ciphertext + "'}" + sopsBlock,
		"apps/blog/release.yaml": releaseFile,
		"apps/blog/secrets.yaml": "blog: '" + ciphertext + "'" + sopsBlock,
		"apps/shop/release.yaml": releaseFile,
		"apps/shop/secrets.yaml": "shop: '" + ciphertext + "'" + sopsBlock,
	})
}

// fakeDecrypter decrypts the files of newEncryptedTree. Call number failingCall, counted from 1, returns
// the result of fail instead.
type fakeDecrypter struct {
	callCount   int
	failingCall int
	fail        func(ctx context.Context) error
}

func (d *fakeDecrypter) decrypt(ctx context.Context, data []byte) ([]byte, error) {
	d.callCount++
	if d.callCount == d.failingCall {
		return nil, d.fail(ctx)
	}
	key, _, _ := strings.Cut(string(data), ":")
	return []byte(key + ": {token: test-token}\n"), nil
}

// assertCompileSucceeds checks that compiling succeeds, and calls the decrypter expectedCallCount times.
func assertCompileSucceeds(t *testing.T, compiler *Compiler, files *tree.Tree, decrypter *fakeDecrypter, expectedCallCount int) {
	t.Helper()
	*decrypter = fakeDecrypter{}
	compiled, err := compiler.Compile(t.Context(), files, ".", "prod")
	if err != nil {
		t.Fatal(err)
	}
	if len(compiled.FatalErrors) > 0 || len(compiled.ValidationErrors) > 0 || len(compiled.Releases) != 2 {
		t.Fatalf("expected 2 valid releases, actual plan: %+v", compiled)
	}
	if decrypter.callCount != expectedCallCount {
		t.Errorf("expected %d decryptions, actual %d", expectedCallCount, decrypter.callCount)
	}
}

func TestTransientDecryptionErrorAbortsCompileAndCachesNothing(t *testing.T) {
	files := newEncryptedTree(t)
	errTimeout := errors.New("key service timeout")
	for index, file := range []string{"clusters/prod.yaml", "apps/blog/secrets.yaml", "apps/shop/secrets.yaml"} {
		t.Run(file, func(t *testing.T) {
			decrypter := &fakeDecrypter{
				failingCall: index + 1,
				fail:        func(context.Context) error { return retry.MarkTransientAfter(errTimeout, time.Minute) },
			}
			compiler := &Compiler{Loader: &spec.Loader{Decrypt: decrypter.decrypt}}

			compiled, err := compiler.Compile(t.Context(), files, ".", "prod")
			if compiled != nil || !retry.IsTransient(err) || !errors.Is(err, errTimeout) {
				t.Fatalf("expected no plan and the transient error, actual %+v and %v", compiled, err)
			}
			if retry.GetRetryAfter(err) != time.Minute || !strings.HasPrefix(err.Error(), file+": ") {
				t.Errorf("expected the error to name %s and keep its retry delay, actual %v", file, err)
			}
			if decrypter.callCount != decrypter.failingCall {
				t.Errorf("the decrypter had %d calls, expected none after call %d failed",
					decrypter.callCount, decrypter.failingCall)
			}
			assertCompileSucceeds(t, compiler, files, decrypter, encryptedFileCount)
			assertCompileSucceeds(t, compiler, files, decrypter, 0)
		})
	}
}

func TestCancellationAbortsCompileAndPreservesCache(t *testing.T) {
	files := newEncryptedTree(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	decrypter := &fakeDecrypter{failingCall: 2, fail: func(callContext context.Context) error {
		cancel()
		<-callContext.Done()
		return errors.New("an error that does not wrap the cancellation")
	}}
	compiler := &Compiler{Loader: &spec.Loader{Decrypt: decrypter.decrypt}}

	compiled, err := compiler.Compile(ctx, files, ".", "prod")
	if compiled != nil || !errors.Is(err, context.Canceled) || decrypter.callCount != 2 {
		t.Fatalf("cancelled during decryption: plan %+v, error %v, %d calls; expected nil, context.Canceled, 2 calls",
			compiled, err, decrypter.callCount)
	}
	assertCompileSucceeds(t, compiler, files, decrypter, encryptedFileCount)

	compiled, err = compiler.Compile(ctx, tree.FromDir(t.TempDir()), ".", "prod")
	if compiled != nil || !errors.Is(err, context.Canceled) {
		t.Fatalf("cancelled before the call: plan %+v, error %v; expected nil, context.Canceled", compiled, err)
	}
	assertCompileSucceeds(t, compiler, files, decrypter, 0)
}

func TestPermanentDecryptionErrorIsValidationError(t *testing.T) {
	decrypter := &fakeDecrypter{failingCall: 2, fail: func(context.Context) error { return errors.New("no key") }}
	compiler := &Compiler{Loader: &spec.Loader{Decrypt: decrypter.decrypt}}
	compiled, err := compiler.Compile(t.Context(), newEncryptedTree(t), ".", "prod")
	if err != nil || len(compiled.ValidationErrors) != 1 || compiled.ValidationErrors[0].File != "apps/blog/secrets.yaml" {
		t.Fatalf("expected one validation error, actual plan %+v and error %v", compiled, err)
	}
}
