package archive

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/featurepipe/featurepipe/checkpoint"
	"github.com/featurepipe/featurepipe/internal/columnar"
	"github.com/featurepipe/featurepipe/streaming/files"
)

// Each checkpoint leaves a file. Those of a day are merged when it is over and no sooner,
// because a reader fails if a file that it has listed goes away.
const (
	// A day is merged while it has fewestParts files under smallFile bytes.
	fewestParts = 16
	smallFile   = 16 << 20
	// One merge takes no more than this, since the next checkpoint waits for it.
	mostParts = 1024
	mostBytes = 64 << 20

	// These are hidden from readers.
	lockName, draftName, planName = ".merge-lock", ".merge-draft", ".merge-plan"
)

// A plan is written once the draft is whole. After a crash it is carried out again.
type plan struct {
	// Into and Parts are within the archive.
	Into  string   `json:"into"`
	Parts []string `json:"parts"`
}

// mergeSome does at most one merge.
func mergeSome(ctx context.Context, dir string) error {
	lock, err := vfs.Default.Lock(filepath.Join(dir, lockName))
	if errors.As(err, new(*fs.PathError)) {
		return err
	} else if err != nil {
		return nil // Another job that shares the directory is at it.
	}
	defer lock.Close()
	if err := finishMerge(dir); err != nil {
		return err
	}
	parts, err := smallParts(dir)
	if err != nil || parts == nil {
		return err
	}
	p := plan{Into: filepath.Join(filepath.Dir(parts[0]), "merged-"+strings.TrimPrefix(filepath.Base(parts[0]), "part-"))}
	if err := writeFile(dir, draftName, func(w io.Writer) (err error) {
		p.Parts, err = concatenate(ctx, w, dir, parts)
		return err
	}); err != nil {
		return err
	}
	if err := writeFile(dir, planName+".new", func(w io.Writer) error { return json.NewEncoder(w).Encode(p) }); err != nil {
		return err
	}
	if err := rename(dir, planName+".new", planName); err != nil {
		return err
	}
	return finishMerge(dir)
}

// smallParts returns the files to merge next, within dir.
func smallParts(dir string) ([]string, error) {
	days, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	for _, day := range days {
		if began, err := time.Parse(files.Daily, day.Name()); err != nil || time.Since(began) < 24*time.Hour {
			continue
		}
		entries, err := os.ReadDir(filepath.Join(dir, day.Name()))
		if err != nil {
			return nil, err
		} else if len(entries) < fewestParts {
			continue
		}
		var parts []string
		var size int64
		for _, entry := range entries {
			if isPart, _ := filepath.Match("part-*.parquet", entry.Name()); !isPart {
				continue
			}
			if info, err := entry.Info(); err != nil {
				return nil, err
			} else if info.Size() < smallFile {
				parts, size = append(parts, filepath.Join(day.Name(), entry.Name())), size+info.Size()
			}
			if len(parts) == mostParts || size >= mostBytes {
				return parts, nil
			}
		}
		if len(parts) >= fewestParts {
			return parts, nil
		}
	}
	return nil, nil
}

// concatenate copies the files that have the columns of the first, and returns them.
func concatenate(ctx context.Context, w io.Writer, dir string, parts []string) (copied []string, err error) {
	out, columns := output{to: w}, ""
	add := func(part string) error {
		file, err := columnar.Open(ctx, filepath.Join(dir, part))
		if err != nil {
			return err
		}
		defer file.Close()
		if columns = cmp.Or(columns, file.Schema().String()); columns != file.Schema().String() {
			return nil
		}
		for {
			batch, err := file.Next()
			if errors.Is(err, io.EOF) {
				copied = append(copied, part)
				return out.open(file.Schema())
			} else if err != nil {
				return err
			} else if err := out.open(batch.Schema()); err != nil {
				return err
			} else if err := out.WriteBuffered(batch); err != nil {
				return err
			}
		}
	}
	for _, part := range parts {
		if err := cmp.Or(ctx.Err(), add(part)); err != nil {
			return nil, err
		}
	}
	return copied, out.Close()
}

// finishMerge carries out the plan, if there is one. For a moment rows are there twice, and never not at all.
func finishMerge(dir string) error {
	text, err := os.ReadFile(filepath.Join(dir, planName))
	if err != nil {
		return unlessGone(err)
	}
	var p plan
	if err := json.Unmarshal(text, &p); err != nil {
		return err
	}
	if err := unlessGone(rename(dir, draftName, p.Into)); err != nil {
		return err
	}
	if _, err := os.Stat(filepath.Join(dir, p.Into)); errors.Is(err, fs.ErrNotExist) {
		p.Parts = nil // Someone has removed the draft, so they are the only copy.
	} else if err != nil {
		return err
	}
	for _, part := range p.Parts {
		if err := unlessGone(os.Remove(filepath.Join(dir, part))); err != nil {
			return err
		}
	}
	if err := unlessGone(checkpoint.SyncDir(vfs.Default, filepath.Join(dir, filepath.Dir(p.Into)))); err != nil {
		return err
	}
	return cmp.Or(os.Remove(filepath.Join(dir, planName)), checkpoint.SyncDir(vfs.Default, dir))
}

func unlessGone(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func writeFile(dir, name string, write func(io.Writer) error) error {
	file, err := os.Create(filepath.Join(dir, name))
	if err != nil {
		return err
	}
	buffer := bufio.NewWriterSize(file, 64<<10)
	return cmp.Or(write(buffer), buffer.Flush(), file.Sync(), file.Close())
}

func rename(dir, from, to string) error {
	to = filepath.Join(dir, to)
	if err := os.Rename(filepath.Join(dir, from), to); err != nil {
		return err
	}
	return checkpoint.SyncDir(vfs.Default, filepath.Dir(to))
}
