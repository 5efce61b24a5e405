package git

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/go-git/go-git/v5/plumbing"
	"github.com/go-git/go-git/v5/plumbing/format/pktline"
	"github.com/go-git/go-git/v5/plumbing/protocol/packp"
	"github.com/go-git/go-git/v5/plumbing/protocol/packp/capability"
	"github.com/go-git/go-git/v5/plumbing/protocol/packp/sideband"
)

// sessionTimeout bounds a whole session. A server that keeps sending data would never reach the idle timeout of
// defaultDialer.
const sessionTimeout = 15 * time.Minute

// transport connects to a server's git-upload-pack service. go-git's transports are not used, because they are
// configured through global variables, quote response bodies in errors, and cannot cancel an SSH handshake.
type transport interface {
	// open starts an exchange, which lasts until ctx is cancelled. It is safe for concurrent use.
	open(ctx context.Context) (exchange, error)
	close()
}

// exchange is one run of git-upload-pack: a ref advertisement, followed by at most one request and its response.
type exchange struct {
	advertisementReader io.Reader
	sendRequest         func(request []byte) (io.Reader, error)
	finish              func()
}

// session is an exchange whose ref advertisement has been read.
type session struct {
	exchange
	cancel        context.CancelFunc
	advertisement *packp.AdvRefs
	ref           string
	tip           plumbing.Hash // a commit, or an annotated tag
}

func openSession(ctx context.Context, gitTransport transport, ref string) (*session, error) {
	ctx, cancel := context.WithTimeout(ctx, sessionTimeout)
	gitExchange, err := gitTransport.open(ctx)
	if err != nil {
		cancel()
		return nil, err
	}
	gitSession := &session{exchange: gitExchange, cancel: cancel, advertisement: packp.NewAdvRefs()}
	listing, err := gitSession.readRefs()
	if err == nil {
		gitSession.ref, gitSession.tip, err = listing.resolveRef(ref)
	}
	if err != nil {
		gitSession.close()
		return nil, err
	}
	return gitSession, nil
}

func (s *session) close() {
	s.finish()
	s.cancel()
}

func (s *session) readRefs() (refListing, error) {
	reader := &limitedReader{
		source:        s.advertisementReader,
		remainingSize: maxAdvertisementSize,
		limitErr:      newSizeLimitError(fmt.Sprintf("%d MiB of ref names", maxAdvertisementSize>>20)),
	}
	err := s.advertisement.Decode(bufio.NewReader(reader))
	var unexpectedData *packp.ErrUnexpectedData
	switch {
	case err == nil || errors.Is(err, packp.ErrEmptyAdvRefs):
		// resolveRef reports an empty repository.
	case errors.As(err, &unexpectedData) && bytes.Contains(unexpectedData.Data, []byte("object-format=sha256")):
		return refListing{}, errSHA256
	default:
		return refListing{}, reader.wrapDecodeError("listing refs", err)
	}
	listing := refListing{hashes: s.advertisement.References}
	if s.advertisement.Head != nil {
		listing.hashes["HEAD"] = *s.advertisement.Head
	}
	for _, symref := range s.advertisement.Capabilities.Get(capability.SymRef) {
		if branch, ok := strings.CutPrefix(symref, "HEAD:"); ok {
			listing.headBranch = branch
		}
	}
	return listing, nil
}

func (s *session) getHead() Head {
	if commit, ok := s.advertisement.Peeled[s.ref]; ok {
		return Head{Hash: commit.String(), Ref: s.ref}
	}
	return Head{Hash: s.tip.String(), Ref: s.ref}
}

// receivePack fetches s.tip into destination. If baseCommit is not zero, the objects that it contains are omitted. If
// depth is greater than 1, it stores that many generations of commits, and no trees or blobs.
func (s *session) receivePack(destination *objectStore, baseCommit plumbing.Hash, depth int) error {
	request := s.buildRequest(baseCommit, depth)
	var body bytes.Buffer
	if err := errors.Join(request.UploadRequest.Encode(&body), request.UploadHaves.Encode(&body, false),
		pktline.NewEncoder(&body).EncodeString("done\n")); err != nil {
		return err
	}
	responseBody, err := s.sendRequest(body.Bytes())
	if err != nil {
		return err
	}
	reader := &limitedReader{
		source:        responseBody,
		remainingSize: maxPackSize,
		limitErr:      newSizeLimitError(fmt.Sprintf("%d GiB to download", maxPackSize>>30)),
	}
	response := packp.NewUploadPackResponse(request)
	if err := response.Decode(io.NopCloser(reader)); err != nil {
		return reader.wrapDecodeError("fetching", err)
	}
	var pack io.Reader = response
	if request.Capabilities.Supports(capability.Sideband64k) {
		pack = sideband.NewDemuxer(sideband.Sideband64k, response)
	}
	if err := unpackObjects(destination, pack, depth > 1); err != nil {
		return reader.wrapDecodeError("fetching", err)
	}
	return nil
}

func (s *session) buildRequest(baseCommit plumbing.Hash, depth int) *packp.UploadPackRequest {
	request := packp.NewUploadPackRequest()
	enableCapability := func(name capability.Capability) bool {
		return s.advertisement.Capabilities.Supports(name) && request.Capabilities.Set(name) == nil
	}
	request.Wants = []plumbing.Hash{s.tip}
	enableCapability(capability.OFSDelta)
	enableCapability(capability.NoProgress)
	enableCapability(capability.Sideband64k) // carries the server's keepalives while it builds the pack
	if enableCapability(capability.Shallow) {
		request.Depth = packp.DepthCommits(depth)
	}
	if baseCommit.IsZero() {
		// Azure DevOps requires one of these capabilities. They do not change the response to a request with no "have"
		// lines.
		if !enableCapability(capability.MultiACKDetailed) {
			enableCapability(capability.MultiACK)
		}
		return request
	}
	// Without thin-pack, git sends a shallow commit's entire tree, regardless of which objects the client has.
	enableCapability(capability.ThinPack)
	request.Haves = []plumbing.Hash{baseCommit}
	if !request.Depth.IsZero() {
		request.Shallows = []plumbing.Hash{baseCommit}
	}
	return request
}

// limitedReader limits the number of bytes read from a server, and records the read error, which go-git's decoders
// discard.
type limitedReader struct {
	source        io.Reader
	remainingSize int64
	limitErr      error // returned once remainingSize is exceeded
	readErr       error
}

func (r *limitedReader) Read(buffer []byte) (int, error) {
	n, err := r.source.Read(buffer)
	r.remainingSize -= int64(n)
	if r.remainingSize < 0 {
		n = 0
		err = r.limitErr
	}
	if err != nil && !errors.Is(err, io.EOF) {
		r.readErr = err
	}
	return n, err
}

// wrapDecodeError converts a decoder's error into a user-facing one. Of the response, it quotes only the server's error
// messages.
func (r *limitedReader) wrapDecodeError(operation string, err error) error {
	if r.readErr != nil {
		err = r.readErr
	}
	var errorLine *pktline.ErrorLine
	var unexpectedData *packp.ErrUnexpectedData
	switch {
	case errors.Is(err, errSizeLimit):
		return err
	case r.readErr != nil:
		return newConnectionError(err)
	case errors.As(err, &errorLine):
		return newTransientError("%s: the server returned the error %.200q", operation, errorLine.Text)
	case errors.As(err, &unexpectedData), errors.Is(err, pktline.ErrInvalidPktLen):
		return newTransientError("%s: the response is truncated, or is not from a git server; check the URL", operation)
	}
	// Every error except a size limit is transient, because a truncated response can cause any decoding error.
	return newTransientError("%s: %.200q", operation, err.Error())
}
