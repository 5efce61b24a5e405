package git

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"cairn.dev/cairn/agent/source/tree"
	"cairn.dev/cairn/e2e/gitserver"
)

func TestFetchTracksRandomPushesResetsAndRewrites(t *testing.T) {
	forEachTransport(t, func(t *testing.T, remote *gitserver.Repo, config Config) {
		repo := openRepo(t, config)
		random := rand.New(rand.NewPCG(4, 7))
		contents := map[string]fileMap{"": {}}
		hashes := []string{}
		tip := ""
		for step := range 15 {
			pushCount := 1 + random.IntN(2)
			if step > 1 && random.IntN(2) == 0 {
				tip = hashes[random.IntN(len(hashes))]
				pushCount--
				panicOnError(remote.Reset(tip))
			}
			for range pushCount {
				name := fmt.Sprintf("d%d/f%d", random.IntN(3), random.IntN(3))
				nextContent := maps.Clone(contents[tip])
				nextContent[name] = strings.Repeat("a line that makes a delta worth sending\n", 20) + fmt.Sprint(random.Int())
				tip = must(remote.Commit("change", fileMap{name: nextContent[name]}))
				contents[tip] = nextContent
				hashes = append(hashes, tip)
			}
			assertCommit(t, repo, tip, contents[tip])
		}
	})
}

func TestRefResolvesToBranchTagOrDefaultBranch(t *testing.T) {
	forEachTransport(t, func(t *testing.T, remote *gitserver.Repo, config Config) {
		openAtRef := func(ref string) *Repo {
			config.Ref = ref
			return openRepo(t, config)
		}
		assertFetchError(t, openAtRef(""), false, "no commits yet")
		firstHash := must(remote.Commit("one", fileMap{"f": "1"}))
		secondHash := must(remote.Commit("two\r\n\r\nbody", fileMap{"f": "2"}))
		must(remote.RunGit("tag", "-am", "release", "v1", firstHash))
		must(remote.RunGit("tag", "both", firstHash))
		must(remote.RunGit("branch", "both", secondHash))
		for ref, expected := range map[string]Head{
			"":                {secondHash, "refs/heads/main"},
			"main":            {secondHash, "refs/heads/main"},
			"v1":              {firstHash, "refs/tags/v1"},
			"refs/tags/both":  {firstHash, "refs/tags/both"},
			"refs/heads/both": {secondHash, "refs/heads/both"},
		} {
			if actual := must(openAtRef(ref).GetHead(t.Context())); actual != expected {
				t.Errorf("ref %q is at %v, expected %v", ref, actual, expected)
			}
		}
		assertFetchError(t, openAtRef("both"), false, "refs/heads/both or refs/tags/both")
		assertFetchError(t, openAtRef("mian"), false, `no branch or tag named "mian"`)

		tagged := openAtRef("v1")
		assertCommit(t, tagged, firstHash, fileMap{"f": "1"})
		must(remote.RunGit("tag", "-fam", "moved", "v1", secondHash))
		actual := assertCommit(t, tagged, secondHash, fileMap{"f": "2"})
		if actual.Subject != "two" || actual.Ref != "refs/tags/v1" || actual.Time.IsZero() {
			t.Errorf("commit = %+v, expected the subject two, the ref refs/tags/v1 and a time", actual)
		}
		must(remote.RunGit("symbolic-ref", "HEAD", "refs/heads/master"))
		assertFetchError(t, openAtRef(""), false, "default branch does not exist")
	})
}

func TestFetchReturnsNewCommitIfRefHasMoved(t *testing.T) {
	forEachTransport(t, func(t *testing.T, remote *gitserver.Repo, config Config) {
		must(remote.Commit("one", fileMap{"f": "1"}))
		repo := openRepo(t, config)
		head := must(repo.GetHead(t.Context()))
		secondHash := must(remote.Commit("two", fileMap{"f": "2"}))
		actual := must(repo.Fetch(t.Context(), head))
		if actual.Hash != secondHash || readAllFiles(actual.Tree, ".")["f"] != "2" {
			t.Errorf("commit = %+v, expected %s", actual, secondHash)
		}
	})
}

func TestUnchangedRefCostsOneRequest(t *testing.T) {
	_, remote := startServer(t, gitserver.Options{})
	hash := must(remote.Commit("one", fileMap{"f": "1"}))
	repo := openRepo(t, Config{URL: remote.URL + "/"})
	assertCommit(t, repo, hash, fileMap{"f": "1"})
	previousRequestCount := len(remote.ListRequests())
	assertCommit(t, repo, hash, fileMap{"f": "1"})
	actual := remote.ListRequests()[previousRequestCount:]
	if !slices.Equal(actual, []string{"GET /fleet.git/info/refs?service=git-upload-pack"}) {
		t.Errorf("requests = %q, expected one GET of info/refs", actual)
	}
}

func TestFetchSucceedsAfterServerPrunesLastCommit(t *testing.T) {
	_, remote := startServer(t, gitserver.Options{})
	firstHash := must(remote.Commit("one", fileMap{"f": "1"}))
	repo := openRepo(t, Config{URL: remote.URL})
	assertCommit(t, repo, must(remote.Commit("two", fileMap{"g": "2"})), fileMap{"f": "1", "g": "2"})
	panicOnError(remote.Reset(firstHash))
	must(remote.RunGit("gc", "--prune=now"))
	assertCommit(t, repo, firstHash, fileMap{"f": "1"})
}

func TestStoreSizeIsBounded(t *testing.T) {
	_, remote := startServer(t, gitserver.Options{})
	repo := openRepo(t, Config{URL: remote.URL})
	origin := repo.origin.(*remoteOrigin)
	origin.growthAllowance = 0
	var stores []*objectStore
	for i := range 25 {
		content := fileMap{"f": strings.Repeat(fmt.Sprintf("%02d", i), 5000)}
		assertCommit(t, repo, must(remote.Commit("change", content)), content)
		if storeSize := origin.store.estimateSize(); storeSize > 4*10000 {
			t.Fatalf("after %d commits the store size is %d, expected at most 40000", i, storeSize)
		}
		stores = slices.Compact(append(stores, origin.store))
	}
	if leftoverFiles := must(os.ReadDir(origin.storeDirectory)); len(leftoverFiles) > 0 {
		t.Errorf("the store directory contains %v, expected only unlinked files", leftoverFiles)
	}
	panicOnError(repo.Close())
	for i, usedStore := range stores {
		if _, err := usedStore.file.Stat(); !errors.Is(err, os.ErrClosed) {
			t.Errorf("store %d of %d is still open", i, len(stores))
		}
	}
}

func TestTreeRejectsOversizedFilesLFSPointersAndSubmodules(t *testing.T) {
	forEachTransport(t, func(t *testing.T, remote *gitserver.Repo, config Config) {
		base := must(remote.Commit("one", fileMap{
			"dir/f": "1",
			"link":  gitserver.NewSymlinkContent("dir/f"),
			"big":   strings.Repeat("x", tree.MaxFileSize+1),
			"lfs":   "version https://git-lfs.github.com/spec/v1\n",
		}))
		must(remote.RunGit("read-tree", base))
		must(remote.RunGit("update-index", "--add", "--cacheinfo", "160000,"+strings.Repeat("1", 40)+",vendor"))
		panicOnError(remote.Reset(must(remote.RunGit("commit-tree", "-m", "submodule", must(remote.RunGit("write-tree"))))))
		actual := must(fetchHead(t, openRepo(t, config))).Tree
		if data := must(actual.ReadFile("link")); string(data) != "1" {
			t.Errorf("the target of link contains %q, expected 1", data)
		}
		for name, expected := range map[string]string{"big": "larger than", "lfs": "LFS", "vendor/release.yaml": "submodule"} {
			_, err := actual.ReadFile(name)
			assertError(t, err, false, expected)
		}
	})
}

func TestMissingTreeObjectIsAnErrorAndIsFetchedAgain(t *testing.T) {
	_, remote := startServer(t, gitserver.Options{})
	content := fileMap{"apps/shop/release.yaml": "1"}
	hash := must(remote.Commit("one", content))
	repo := openRepo(t, Config{URL: remote.URL})
	commit := must(fetchHead(t, repo))
	missingHash := must(remote.RunGit("rev-parse", "main:apps/shop"))
	for id := range repo.origin.(*remoteOrigin).store.index {
		if id.String() == missingHash {
			delete(repo.origin.(*remoteOrigin).store.index, id)
		}
	}
	if _, err := commit.Tree.ReadDir("apps/shop"); err == nil || errors.Is(err, fs.ErrNotExist) {
		t.Errorf("error = %v; expected one that does not look like a removal", err)
	}
	assertError(t, commit.GetReadError(), true, "did not send")
	panicOnError(assertCommit(t, repo, hash, content).GetReadError())
}

func TestTreeIsReadableConcurrentlyDuringFetch(t *testing.T) {
	_, remote := startServer(t, gitserver.Options{})
	content := fileMap{}
	for i := range 200 {
		content[fmt.Sprintf("%d/f", i)] = fmt.Sprint(i)
	}
	must(remote.Commit("one", content))
	repo := openRepo(t, Config{URL: remote.URL})
	commit := must(fetchHead(t, repo))
	must(remote.Commit("two", fileMap{"0/f": "changed"}))
	var readers sync.WaitGroup
	for range 4 {
		readers.Go(func() {
			if !maps.Equal(readAllFiles(commit.Tree, "."), content) {
				t.Error("the tree changed")
			}
		})
	}
	must(fetchHead(t, repo))
	readers.Wait()
}

func TestListAncestors(t *testing.T) {
	forEachTransport(t, func(t *testing.T, remote *gitserver.Repo, config Config) {
		var hashes []string
		for i := range 6 {
			hashes = append(hashes, must(remote.Commit(fmt.Sprint(i),
				fileMap{"f": strings.Repeat("same\n", 100) + fmt.Sprint(i)})))
		}
		sideHash := must(remote.RunGit("commit-tree", "-m", "side", "-p", hashes[1], hashes[1]+"^{tree}"))
		mergeHash := must(remote.RunGit("commit-tree", "-m", "merge", "-p", hashes[5], "-p", sideHash, hashes[5]+"^{tree}"))
		panicOnError(remote.Reset(mergeHash))
		repo := openRepo(t, config)
		commit := must(fetchHead(t, repo))
		for _, hasRefMoved := range []bool{false, true} {
			if hasRefMoved {
				must(remote.Commit("later", fileMap{"g": "1"}))
			}
			for _, testCase := range []struct {
				stopHash string
				limit    int
				expected []string
			}{
				{hashes[5], 20, nil},
				{hashes[3], 2, []string{hashes[5], hashes[4]}},
				{hashes[2], 2, nil},
				{hashes[1], 20, []string{hashes[5], hashes[4], hashes[3], hashes[2]}},
				{hashes[1], 2, []string{sideHash}},
				{strings.Repeat("1", 40), 20, nil},
				{"", 2, []string{hashes[5], hashes[4]}},
				{"", 20, []string{hashes[5], hashes[4], hashes[3], hashes[2], hashes[1], hashes[0]}},
			} {
				if actual := must(repo.ListAncestors(t.Context(), commit, testCase.stopHash,
					testCase.limit)); !slices.Equal(actual, testCase.expected) {
					t.Errorf("moved %t, stopHash %.7s, limit %d: actual %.7s, expected %.7s", hasRefMoved, testCase.stopHash,
						testCase.limit, actual, testCase.expected)
				}
			}
		}
	})
}
