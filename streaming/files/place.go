package files

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/cespare/xxhash/v2"

	"github.com/featurepipe/featurepipe/streaming/connector"
)

const (
	markVersion = 1
	headSize    = 4096
)

// A fingerprint is a byte position and the hash of bytes that end there.
type fingerprint struct {
	End int64  `json:"end"`
	Sum uint64 `json:"sum,string"`
}

// A place is a [connector.Position] in a file. Its exported fields are the mark.
type place struct {
	// offset is the line to go on from. It is past Line in the middle of a chunk.
	offset int64

	Version int         `json:"v"`
	Head    fingerprint `json:"head"`
	First   uint64      `json:"first,string"` // the hash of the first record, or zero
	At      fingerprint `json:"at"`
	Line    int64       `json:"line"` // the number of the line at At

	// Tail is marked one chunk before it is delivered, so offset tells whether it was.
	Tail tail `json:"tail,omitzero"`

	// Seal is the stored end of a compressed file that was read to its end. It
	// saves decompressing the file again to learn that nothing is new.
	Seal fingerprint `json:"seal,omitzero"`
}

// A tail is a last record that has no newline yet. It begins at its place.
type tail struct {
	fingerprint
	Line int64 `json:"line"` // on which it ends
	Bad  bool  `json:"bad,omitempty"`
}

func (p place) position() connector.Position {
	mark, _ := json.Marshal(p) // numbers always marshal
	return connector.Position{Offset: p.offset, Mark: string(mark)}
}

// savedPlace reads a split's position. It returns nil if there is nothing to resume.
func savedPlace(name string, position connector.Position) (*place, error) {
	if position.Offset <= 1 {
		return nil, nil // nothing was read
	}
	p := &place{offset: position.Offset}
	if err := json.Unmarshal([]byte(position.Mark), p); err != nil || p.Version != markVersion {
		if !filepath.IsAbs(name) {
			return nil, nil // a split of another kind of source
		}
		return nil, fmt.Errorf("%s: its saved position is damaged or from a newer version of featurepipe", name)
	}
	return new(p.delivered()), nil
}

// delivered forgets a tail that was marked but not delivered.
func (p place) delivered() place {
	if p.offset <= p.Line && p.hasTail() {
		p.Tail, p.Seal = tail{}, fingerprint{}
	}
	return p
}

// begins reports whether a file with the given start has the place's head.
func (p place) begins(start []byte) bool {
	return p.Head.End <= int64(len(start)) && p.Head.Sum == xxhash.Sum64(start[:p.Head.End])
}

func (p place) hasTail() bool { return p.Tail != tail{} }

// furthestFirst orders places in the same content.
func furthestFirst(a, b *place) int {
	aLine, aByte := a.counted()
	bLine, bByte := b.counted()
	return cmp.Or(cmp.Compare(bLine, aLine), cmp.Compare(bByte, aByte), cmp.Compare(b.Tail.End, a.Tail.End))
}

// counted returns the line and byte before which nothing is read again.
func (p place) counted() (line, end int64) {
	switch {
	case !p.hasTail():
		return p.offset, p.At.End
	case p.Tail.Bad:
		return p.Line, p.At.End
	}
	return p.Tail.Line, p.Tail.End
}

// headOf fingerprints the start of a file, but not a last line that may yet change.
func headOf(start []byte) fingerprint {
	if len(start) < headSize {
		start = start[:bytes.LastIndexByte(start, '\n')+1]
	}
	return fingerprint{int64(len(start)), xxhash.Sum64(start)}
}

// A history holds the places that earlier runs reached.
type history struct {
	byPath map[string][]*place // of files that still exist, by real path

	// Files that are gone may turn up under another name.
	gone      map[fingerprint][]*place // by head
	headSizes []int64
}

func newHistory(saved map[string]connector.Position) (*history, error) {
	h := &history{byPath: map[string][]*place{}, gone: map[fingerprint][]*place{}}
	for path, position := range saved {
		p, err := savedPlace(path, position)
		if err != nil {
			return nil, err
		} else if p == nil {
			continue
		}
		switch real, err := filepath.EvalSymlinks(path); {
		case err == nil:
			h.byPath[real] = append(h.byPath[real], p)
		case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ENOTDIR):
			h.gone[p.Head] = append(h.gone[p.Head], p)
			h.headSizes = append(h.headSizes, p.Head.End)
		default:
			return nil, err
		}
	}
	slices.Sort(h.headSizes)
	h.headSizes = slices.Compact(h.headSizes)
	return h, nil
}

// candidates returns the places that may be a file's, the furthest first. Own is the
// last of them if the file was read under its present path, and then one must fit.
func (h *history) candidates(in input, start []byte) (places []*place, own *place) {
	if known := h.byPath[in.real]; known != nil {
		own = slices.MinFunc(known, furthestFirst)
	}
	for _, size := range h.headSizes {
		if size > int64(len(start)) {
			break
		}
		for _, p := range h.gone[fingerprint{size, xxhash.Sum64(start[:size])}] {
			if own == nil || furthestFirst(p, own) < 0 {
				places = append(places, p)
			}
		}
	}
	slices.SortFunc(places, furthestFirst)
	if own != nil && own.begins(start) {
		places = append(places, own)
	}
	return places, own
}

// claim notes that a file was found, so that it stands for no other.
func (h *history) claim(p *place) {
	h.gone[p.Head] = slices.DeleteFunc(h.gone[p.Head], func(q *place) bool { return q == p })
}
