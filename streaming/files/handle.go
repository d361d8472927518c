package files

import (
	"errors"
	"io"
	"io/fs"
	"os"

	"github.com/cespare/xxhash/v2"

	"github.com/featurepipe/featurepipe/internal/objects"
	"github.com/featurepipe/featurepipe/streaming/connector"
)

// errDisturbed is not permanent: a restart can tell a move from a replacement.
var errDisturbed = objects.ErrChanged

// A handle reads a file in order, and can give up its descriptor between reads.
type handle struct {
	path   string
	file   *os.File
	remote *remoteFile // instead of file, for a path on S3
	offset int64
	sum    uint64 // of the bytes before offset, at the last release
	resume bool   // whether sum is set
	err    error  // the last failure, which tells a failing disk from damaged content
}

// newHandle returns a handle for reads of about block bytes.
func newHandle(in input, block int) *handle {
	h := &handle{path: in.path}
	if objects.IsRemote(in.path) {
		h.remote = &remoteFile{ctx: in.ctx, path: in.path, block: remoteBlocks * block}
	}
	return h
}

func (h *handle) readAt(p []byte, offset int64) (int, error) {
	if h.remote != nil {
		return h.remote.readAt(p, offset)
	}
	return h.file.ReadAt(p, offset)
}

func (h *handle) Read(p []byte) (n int, err error) {
	if err = h.acquire(); err == nil {
		n, err = h.readAt(p, h.offset)
		h.offset += int64(n)
	}
	if err == io.EOF && n > 0 {
		return n, nil
	} else if err != io.EOF {
		h.err = err
	}
	return n, err
}

func (h *handle) acquire() (err error) {
	if h.remote != nil {
		return h.remote.open()
	} else if h.file != nil {
		return nil
	}
	if h.file, err = os.Open(h.path); errors.Is(err, fs.ErrPermission) {
		return connector.Permanent(err)
	} else if err != nil || !h.resume {
		return err
	}
	sum, err := h.sumBefore(h.offset)
	if err == nil && sum != h.sum {
		return errDisturbed
	}
	return err
}

// release closes the descriptor. The next read goes on only if the path still holds the same bytes.
func (h *handle) release() (err error) {
	if h.file != nil {
		h.sum, err = h.sumBefore(h.offset)
		h.resume = true
		h.close()
	}
	return err
}

func (h *handle) close() {
	if h.file != nil {
		_ = h.file.Close() // it was only read
		h.file = nil
	}
}

// sumBefore hashes the stored bytes just before offset.
func (h *handle) sumBefore(offset int64) (uint64, error) {
	before := make([]byte, min(offset, 256))
	_, err := h.readAt(before, offset-int64(len(before)))
	if err == io.EOF {
		err = errDisturbed
	}
	return xxhash.Sum64(before), err
}

// seal fingerprints the end of the stored file, where gzip and zstd keep their checksums.
// It covers the file's first size bytes, or all if size is negative.
func (h *handle) seal(size int64) (fingerprint, error) {
	if err := h.acquire(); err != nil {
		return fingerprint{}, err
	}
	if size < 0 && h.remote != nil {
		size = h.remote.object.Size()
	} else if size < 0 {
		info, err := h.file.Stat()
		if err != nil {
			return fingerprint{}, err
		}
		size = info.Size()
	}
	sum, err := h.sumBefore(size)
	return fingerprint{size, sum}, err
}
