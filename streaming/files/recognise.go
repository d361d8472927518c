package files

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/featurepipe/featurepipe/streaming/connector"
)

// errLater leaves a file to the next scan, whether or not it changes.
var errLater = errors.New("not yet")

// tracks knows every file that a watcher has read, in this run or an earlier one.
type tracks[T any] struct {
	byFirst map[uint64][]*track[T] // by the hash of the first record
	byPath  map[string]*track[T]   // the last that lay at each path
	uses    map[string]int         // how many are named after each path
}

func newTracks[T any](saved map[string]connector.Position) (*tracks[T], error) {
	ts := &tracks[T]{map[uint64][]*track[T]{}, map[string]*track[T]{}, map[string]int{}}
	for name, position := range saved {
		at, err := savedPlace(name, position)
		if err != nil {
			return nil, err
		}
		path, use := parseTrackName(name)
		last := use > ts.uses[path]
		if last {
			ts.uses[path] = use
			delete(ts.byPath, path)
		}
		if at == nil || at.First == 0 {
			continue
		}
		t := newTrack[T](name, path, *at)
		t.reported, ts.byFirst[at.First] = position, append(ts.byFirst[at.First], t)
		if last {
			ts.byPath[path] = t
		}
	}
	return ts, nil
}

// add names a new track after its path, with a number if the path was used before.
func (ts *tracks[T]) add(path string, at place) *track[T] {
	name := path
	if ts.uses[path]++; ts.uses[path] > 1 {
		name = fmt.Sprint(path, "#", ts.uses[path])
	}
	t := newTrack[T](name, path, at)
	ts.byFirst[at.First] = append(ts.byFirst[at.First], t)
	return t
}

func parseTrackName(name string) (path string, use int) {
	i := strings.LastIndexByte(name, '#')
	if use, err := strconv.Atoi(name[i+1:]); err == nil && i >= 0 {
		return name[:i], use
	}
	return name, 1
}

// move notes that a track's file lies at path, in place of any other.
func (ts *tracks[T]) move(t *track[T], path string) {
	if ts.byPath[t.path] == t {
		delete(ts.byPath, t.path)
	}
	if other := ts.byPath[path]; other != nil && other.reading != nil {
		other.stop(errDisturbed)
	}
	t.path, ts.byPath[path] = path, t
}

// handle has a file read from where it was left, and returns its track, if it needs a
// split. Until the file has settled, any fault may only mean that it is half written.
func (w *watcher[T]) handle(file *sighting, busy int) (*track[T], error) {
	in, err := newInput(file.path, file.path)
	if err != nil {
		if file.handled = true; file.settled {
			slog.Warn("a file in a watched directory is not read", "error", err)
		}
		return nil, nil
	}
	// Going on in a compressed file means decompressing it again, so wait for a lull.
	if t := w.tracks.byPath[file.path]; t != nil && t.reading != nil ||
		in.compression != uncompressed && !file.settled && time.Since(file.changed) < w.poll {
		return nil, nil
	}
	s := newSplit[T](in, w.options, w.turns, busy)
	if s.watched = true; file.settled {
		s.settledSize = file.info.Size()
	}
	t, err := w.recognise(s, file.info)
	file.handled = err != errLater && !errors.Is(err, fs.ErrNotExist)
	switch {
	case t != nil:
		w.tracks.move(t, file.path)
		if t.at = s.at; s.done && file.settled && !t.live {
			return nil, nil
		}
		t.read(s, file)
		return t, nil
	case err == nil || !file.handled || !file.settled || !isAt(file.path, file.info):
		return nil, nil
	case isUnfinished(err):
		warnUnfinished(file.path, err)
		return nil, nil
	}
	return nil, err
}

// recognise resumes s, and returns its track, or nil if the file has no record yet.
func (w *watcher[T]) recognise(s *split[T], info fs.FileInfo) (*track[T], error) {
	defer s.close()
	start, err := s.inspect()
	if err != nil {
		return nil, err
	} else if s.withheld {
		return nil, errHalfLine
	} else if s.at.First == 0 {
		return nil, nil
	}
	own, owners := w.tracks.byPath[s.path], map[*place]*track[T]{}
	var candidates []*place
	for _, t := range w.tracks.byFirst[s.at.First] {
		switch {
		case !t.at.begins(start):
		case t == own:
			candidates, owners[&t.at] = slices.Insert(candidates, 0, &t.at), t
		case !w.remains(t):
			candidates, owners[&t.at] = append(candidates, &t.at), t
		case isLink(t.path, info):
			return nil, errLater
		}
	}
	slices.SortStableFunc(candidates, furthestFirst)
	found, err := s.resumeAtAny(candidates)
	switch t := owners[found]; {
	case err != nil:
		return nil, err
	case t == nil && own != nil && own.at.First == s.at.First:
		return nil, errChanged
	case t == nil:
		return w.tracks.add(s.path, s.at), nil
	case !t.live && t.reported != (*w.committed.Load())[t.name]:
		// A second split of this name would hide the position of the first, whose
		// records may still be queued.
		return nil, errLater
	default:
		return t, nil
	}
}

// remains reports whether a track's file is still at its path, which makes one like it a copy.
func (w *watcher[T]) remains(t *track[T]) bool {
	in, err := newInput(t.path, t.path)
	if err != nil || w.tracks.byPath[t.path] != t {
		return false
	} else if t.info != nil && isAt(t.path, t.info) {
		return true
	}
	s := newSplit[T](in, w.options, nil, 1)
	defer s.close()
	start, err := s.inspect()
	if err != nil || s.at.First != t.at.First || !t.at.begins(start) {
		return false
	}
	fits, _ := s.resumeAt(t.at)
	return fits
}

// isAt reports whether path still holds a file as it was seen.
func isAt(path string, seen fs.FileInfo) bool {
	info, err := os.Stat(path)
	return err == nil && unchanged(seen, info)
}

func isLink(path string, to fs.FileInfo) bool {
	info, err := os.Stat(path)
	return err == nil && os.SameFile(info, to)
}

// isUnfinished reports whether a writer can still cure err by appending.
func isUnfinished(err error) bool { return err == errHalfLine || errors.Is(err, io.ErrUnexpectedEOF) }

func warnUnfinished(path string, cause error) {
	slog.Warn("a watched file was not read to its end, and is read on if it changes", "file", path, "cause", cause)
}
