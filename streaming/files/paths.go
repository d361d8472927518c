package files

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/featurepipe/featurepipe/internal/columnar"
	"github.com/featurepipe/featurepipe/internal/objects"
)

// An input is a file to read, and what its name says about it.
type input struct {
	path        string // absolute, or on S3
	real        string // without symbolic links
	table       bool   // CSV or TSV rather than JSON Lines
	columnar    bool   // Parquet or Arrow
	compression compression
	ctx         context.Context // covers all reading, unless the file is watched
}

type compression uint8

const (
	uncompressed compression = iota
	gzipped
	zstandard
)

var compressions = map[string]compression{".gz": gzipped, ".gzip": gzipped, ".zst": zstandard, ".zstd": zstandard}

// newInput is the input of a text file.
func newInput(path, real string) (input, error) {
	if columnar.Named(path) {
		return input{}, fmt.Errorf("%s: Parquet and Arrow files cannot be watched: read them with files.Source", path)
	}
	name := strings.ToLower(path)
	in := input{path: path, real: real, compression: compressions[filepath.Ext(name)]}
	if in.compression != uncompressed {
		name = strings.TrimSuffix(name, filepath.Ext(name))
	}
	switch filepath.Ext(name) {
	case ".csv", ".tsv":
		in.table = true
	case ".jsonl", ".ndjson", ".json":
	default:
		return in, fmt.Errorf("%s: unknown type of file: a name must end in .jsonl, .ndjson, .json, .csv or .tsv, "+
			"perhaps followed by .gz or .zst, or in .parquet, .arrow or .feather; rename it, or choose files with a glob such as '*.csv'", path)
	}
	return in, nil
}

// findInputs lists each file that the paths name, once.
func findInputs(ctx context.Context, paths []string) ([]input, error) {
	if len(paths) == 0 {
		return nil, errors.New("no input: name a file, a directory or a glob")
	}
	f := finder{ctx: ctx, counts: map[string]int{}}
	for _, path := range paths {
		count, err := f.addMatches(path)
		if err != nil {
			return nil, err
		}
		if count == 0 {
			return nil, fmt.Errorf("%q matches no file: check the path (names that begin with . or _ are skipped)", path)
		}
	}
	return f.inputs, nil
}

// expand returns path if it exists, or else what it matches as a glob.
func expand(path string) ([]string, error) {
	if _, err := os.Lstat(path); err == nil || errors.Is(err, fs.ErrPermission) {
		return []string{path}, err
	}
	if strings.Contains(path, "**") {
		return nil, fmt.Errorf("%q: ** is not supported: name the directory, which is read to any depth", path)
	}
	matches, err := filepath.Glob(path)
	if err != nil {
		return nil, fmt.Errorf("%q: %w", path, err)
	}
	var visible []string
	for _, match := range matches {
		if !hiddenByGlob(filepath.Clean(path), match) {
			visible = append(visible, match)
		}
	}
	return visible, nil
}

// hiddenByGlob reports whether a wildcard stood for the first character of a hidden name.
func hiddenByGlob(pattern, match string) bool {
	for ; match != filepath.Dir(match); pattern, match = filepath.Dir(pattern), filepath.Dir(match) {
		if hidden(match) && !hidden(pattern) {
			return true
		}
	}
	return false
}

// hidden reports whether a name is one that tools use for markers and unfinished output.
func hidden(path string) bool { return strings.ContainsAny(filepath.Base(path)[:1], "._") }

type finder struct {
	ctx    context.Context
	inputs []input
	counts map[string]int // files under each real path that was visited
}

// addMatches adds what one path names, and returns how many files that is, new or not.
func (f *finder) addMatches(path string) (int, error) {
	if !objects.IsRemote(path) {
		matches, err := expand(path)
		if err != nil {
			return 0, err
		}
		return f.addAll(matches)
	}
	matches, err := expandRemote(f.ctx, path)
	for _, match := range matches {
		if f.counts[match] == 0 && err == nil {
			f.counts[match], err = 1, f.addFile(match, match)
		}
	}
	return len(matches), err
}

func (f *finder) addFile(path, real string) (err error) {
	in := input{path: path, real: real, columnar: columnar.Named(path)}
	if !in.columnar {
		in, err = newInput(path, real)
	}
	in.ctx = f.ctx
	f.inputs = append(f.inputs, in)
	return err
}

// addAll adds files and directories, and returns how many files they hold, new or not.
func (f *finder) addAll(paths []string) (total int, err error) {
	for _, path := range paths {
		if path, err = filepath.Abs(path); err != nil {
			return 0, err
		}
		real, err := filepath.EvalSymlinks(path)
		if err != nil {
			return 0, fmt.Errorf("%s: %w", path, err)
		}
		if _, seen := f.counts[real]; !seen {
			f.counts[real] = 0 // ends a loop of links
			if f.counts[real], err = f.add(path, real); err != nil {
				return 0, err
			}
		}
		total += f.counts[real]
	}
	return total, nil
}

func (f *finder) add(path, real string) (int, error) {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return 0, err
	case info.Mode().IsRegular():
		return 1, f.addFile(path, real)
	case !info.IsDir():
		return 0, fmt.Errorf("%s is a pipe or device, which cannot be read again after a restart: save its content to a file", path)
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		return 0, err
	}
	var children []string
	for _, entry := range entries {
		if !hidden(entry.Name()) {
			children = append(children, filepath.Join(path, entry.Name()))
		}
	}
	return f.addAll(children)
}
