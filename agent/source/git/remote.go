package git

import (
	"context"
	"errors"

	"github.com/go-git/go-git/v5/plumbing"
)

// storeGrowthAllowance bounds the growth of an objectStore, which never deletes an object. A full fetch replaces the
// store once it reaches twice its initial size plus this number of bytes.
const storeGrowthAllowance = 16 << 20

// remoteOrigin is a repository on a server.
type remoteOrigin struct {
	transport           transport
	ref, storeDirectory string
	// isIncremental means that a fetch requests only the objects that store lacks. It is false for Azure DevOps, which
	// negotiates only with multi_ack responses that go-git cannot parse.
	isIncremental   bool
	growthAllowance int64

	// Only fetch and close access these fields.
	store           *objectStore
	storedHead      Head  // a commit whose every object is in store
	replacementSize int64 // the store size at which store is replaced
}

func newRemoteOrigin(config Config, address Address, gitTransport transport) *remoteOrigin {
	return &remoteOrigin{
		transport:       gitTransport,
		ref:             config.Ref,
		storeDirectory:  config.Dir,
		isIncremental:   !address.isAzure(),
		growthAllowance: storeGrowthAllowance,
	}
}

func (r *remoteOrigin) resolveHead(ctx context.Context) (Head, error) {
	gitSession, err := openSession(ctx, r.transport, r.ref)
	if err != nil {
		return Head{}, err
	}
	defer gitSession.close()
	return gitSession.getHead(), nil
}

func (r *remoteOrigin) fetch(ctx context.Context, knownHead Head) (objectReader, Head, error) {
	isStoreUsable := r.store != nil && !r.store.isDamaged.Load()
	if isStoreUsable && knownHead == r.storedHead {
		return r.store.retain(), r.storedHead, nil
	}
	gitSession, err := openSession(ctx, r.transport, r.ref)
	if err != nil {
		return nil, Head{}, err
	}
	if isStoreUsable && r.isIncremental && r.store.estimateSize() < r.replacementSize {
		head, err := downloadCommit(gitSession, r.store, plumbing.NewHash(r.storedHead.Hash))
		if err == nil {
			r.storedHead = head
			return r.store.retain(), head, nil
		}
		// A full fetch would exceed a size limit too. The exception is maxDeltaSize, because a full fetch receives that
		// file whole. Every other error also falls back to a full fetch.
		if errors.Is(err, errSizeLimit) && !errors.Is(err, errDeltaSizeLimit) {
			return nil, Head{}, err
		}
		if gitSession, err = openSession(ctx, r.transport, r.ref); err != nil {
			return nil, Head{}, err
		}
	}
	return r.fetchIntoNewStore(gitSession)
}

func (r *remoteOrigin) fetchIntoNewStore(gitSession *session) (objectReader, Head, error) {
	replacement, err := newObjectStore(r.storeDirectory)
	if err != nil {
		gitSession.close()
		return nil, Head{}, err
	}
	head, err := downloadCommit(gitSession, replacement, plumbing.ZeroHash)
	if err != nil {
		replacement.release()
		return nil, Head{}, err
	}
	r.releaseStore()
	r.store = replacement
	r.storedHead = head
	r.replacementSize = 2*replacement.estimateSize() + r.growthAllowance
	return replacement.retain(), head, nil
}

// downloadCommit stores the session's commit in destination, except the objects that it shares with baseCommit. It
// closes the session.
func downloadCommit(gitSession *session, destination *objectStore, baseCommit plumbing.Hash) (Head, error) {
	defer gitSession.close()
	if err := gitSession.receivePack(destination, baseCommit, 1); err != nil {
		return Head{}, err
	}
	hash, err := peelTags(destination, gitSession.tip)
	return Head{Hash: hash.String(), Ref: gitSession.ref}, err
}

func (r *remoteOrigin) fetchHistory(ctx context.Context, commit plumbing.Hash, depth int) (objectReader, error) {
	gitSession, err := openSession(ctx, r.transport, r.ref)
	if err != nil {
		return nil, err
	}
	defer gitSession.close()
	// The depth is counted from the ref, which may have advanced past commit.
	if gitSession.getHead().Hash != commit.String() {
		depth *= 2
	}
	if !r.isIncremental {
		commit = plumbing.ZeroHash
	}
	commits, err := newObjectStore(r.storeDirectory)
	if err != nil {
		return nil, err
	}
	if err := gitSession.receivePack(commits, commit, depth+1); err != nil {
		commits.release()
		return nil, err
	}
	return commits, nil
}

func (r *remoteOrigin) close() {
	r.releaseStore()
	r.transport.close()
}

func (r *remoteOrigin) releaseStore() {
	if r.store != nil {
		r.store.release()
		r.store = nil
	}
}
