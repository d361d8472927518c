package files

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/featurepipe/featurepipe/internal/objects"
	"github.com/featurepipe/featurepipe/streaming/connector"
)

// remoteBlocks is how many of a text's blocks one request to S3 fetches.
const remoteBlocks = 32

// bucketPart is the index of the bucket when a path on S3 is split at its slashes.
const bucketPart = 2

// expandRemote returns the object at a path on S3, or those under it, or those that it matches as a glob.
func expandRemote(ctx context.Context, name string) ([]string, error) {
	if isFile, err := existsRemote(ctx, name); isFile || err != nil {
		return []string{name}, err
	}
	name = strings.TrimSuffix(name, "/")
	parts := strings.Split(name, "/")
	wild := slices.IndexFunc(parts, func(part string) bool { return strings.ContainsAny(part, `*?[`) })
	if wild == bucketPart {
		return nil, errors.New("the name of a bucket cannot be a glob: name each bucket in a path of its own")
	}
	matches, err := listRemote(ctx, name, nil)
	switch {
	case err != nil || matches != nil || wild < 0:
		return matches, err
	case strings.Contains(name, "**"):
		return nil, fmt.Errorf("%q: ** is not supported: name the prefix, which is read to any depth", name)
	}
	return listRemote(ctx, strings.Join(parts[:wild], "/"), parts[wild:])
}

// existsRemote reports whether name is an object, rather than a prefix or nothing.
func existsRemote(ctx context.Context, name string) (bool, error) {
	if strings.HasSuffix(name, "/") || strings.Count(name, "/") == bucketPart {
		return false, nil
	}
	_, err := objects.Open(ctx, name) // which holds nothing
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

// listRemote returns the visible objects under dir whose next names match patterns.
func listRemote(ctx context.Context, dir string, patterns []string) (matches []string, err error) {
	listed, err := objects.List(ctx, dir)
	for _, object := range listed {
		names := strings.Split(strings.TrimPrefix(object.Path, dir+"/"), "/")
		fits := len(names) >= len(patterns) && !strings.HasSuffix(object.Path, "_$folder$") // Hadoop's marker
		for i := 0; fits && i < len(names); i++ {
			pattern := "*"
			if i < len(patterns) {
				pattern = patterns[i]
			}
			if fits, err = path.Match(pattern, names[i]); err != nil {
				return nil, fmt.Errorf("%q: %w", pattern, err)
			}
			fits = fits && (names[i] == "" || !hidden(names[i]) || hidden(pattern))
		}
		if fits {
			matches = append(matches, object.Path)
		}
	}
	return matches, err
}

// recall is newHistory for files that may be on S3.
func recall(ctx context.Context, saved map[string]connector.Position, inputs []input) (*history, error) {
	present := map[string]bool{}
	for _, in := range inputs {
		present[in.path] = true
	}
	others, remaining := maps.Clone(saved), map[string][]*place{}
	for name, position := range saved {
		if !objects.IsRemote(name) {
			continue
		}
		p, err := savedPlace(name, position)
		if p != nil && !present[name] {
			present[name], err = existsRemote(ctx, name)
		}
		if err != nil {
			return nil, err
		} else if p != nil && present[name] {
			remaining[name] = []*place{p}
			delete(others, name)
		}
	}
	past, err := newHistory(others)
	if err == nil {
		maps.Copy(past.byPath, remaining)
	}
	return past, err
}

// unlessNetwork makes an error permanent, unless it is trouble with S3 that may pass.
func unlessNetwork(err error) error {
	if failed, ok := errors.AsType[*fs.PathError](err); ok && objects.IsRemote(failed.Path) &&
		!errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission) && !errors.Is(err, fs.ErrInvalid) {
		return err
	}
	return connector.Permanent(err)
}

// A remoteFile turns small reads of an object into a few large requests.
type remoteFile struct {
	ctx    context.Context
	path   string
	block  int
	object *objects.Object
	buffer []byte
	base   int64 // the position of buffer[0]
}

func (r *remoteFile) open() (err error) {
	if r.object == nil {
		r.object, err = objects.Open(r.ctx, r.path)
	}
	if errors.Is(err, fs.ErrPermission) {
		return connector.Permanent(err)
	}
	return err
}

func (r *remoteFile) readAt(p []byte, offset int64) (n int, err error) {
	for n < len(p) && err == nil {
		switch at := offset + int64(n); {
		case at >= r.object.Size():
			err = io.EOF
		case at >= r.base && at < r.base+int64(len(r.buffer)):
			n += copy(p[n:], r.buffer[at-r.base:])
		default:
			err = r.fetch(at)
		}
	}
	return n, err
}

// fetch begins with a little, as a file is first opened only to look at its start.
func (r *remoteFile) fetch(offset int64) error {
	size := int(min(int64(min(r.block, max(2*sampleSize, 4*len(r.buffer)))), r.object.Size()-offset))
	r.buffer = slices.Grow(r.buffer[:0], size)
	n, err := r.object.ReadAt(r.buffer[:size], offset)
	r.buffer, r.base = r.buffer[:n], offset
	return err
}
