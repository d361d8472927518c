package files

import (
	"bufio"
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// maxHeld bounds what the encoders of one task hold in memory together.
const maxHeld = 16 << 20

// A writer stages the files of one task.
type writer[T any] struct {
	sink         *sink[T]
	dir, staging string
	owner        string // marks the staged files of this sink, in all runs of this job
	task         int
	checkpoint   int64

	open    map[string]*part[T] // by partition
	ended   map[string]string   // since the last checkpoint, as in a token
	held    int
	records int64

	value     T // so that passing its address allocates nothing
	partition []byte
	second    int64 // of the event time that partition is for
}

// A part is an open file.
type part[T any] struct {
	Encoder[T]
	partition, staged, name string

	file     *os.File
	buffer   *bufio.Writer
	size     int64
	lastUsed int64
}

func (p *part[T]) Write(data []byte) (int, error) {
	p.size += int64(len(data))
	return p.buffer.Write(data)
}

// removeLeftovers runs after the restored checkpoint's files were committed. The tasks
// divide the old task numbers among them, so none deletes what another has just begun.
func (w *writer[T]) removeLeftovers(tasks int) error {
	entries, err := os.ReadDir(w.staging)
	for _, entry := range entries {
		var task int
		if _, other := fmt.Sscanf(entry.Name(), w.owner+"-%d-", &task); other == nil && task%tasks == w.task {
			err = errors.Join(err, os.Remove(filepath.Join(w.staging, entry.Name())))
			w.sink.prepared.Delete(entry.Name())
		}
	}
	return err
}

func (w *writer[T]) Write(value T, eventTime int64) error {
	p, err := w.partFor(eventTime)
	if err != nil {
		return err
	}
	w.records++
	w.value, p.lastUsed = value, w.records
	before := p.Held()
	if err := p.Encode(&w.value); err != nil {
		return err
	}
	held := p.Held()
	w.held += held - before
	switch {
	case p.size+int64(held) >= w.sink.MaxFileSize:
		return w.end(p)
	case w.held > maxHeld:
		fullest := w.least(func(p *part[T]) int64 { return -int64(p.Held()) })
		w.held -= fullest.Held()
		return fullest.Flush()
	}
	return nil
}

func (w *writer[T]) least(measure func(*part[T]) int64) *part[T] {
	return slices.MinFunc(slices.Collect(maps.Values(w.open)), func(a, b *part[T]) int { return cmp.Compare(measure(a), measure(b)) })
}

func (w *writer[T]) partFor(eventTime int64) (*part[T], error) {
	if w.sink.Partition != "" {
		if second := time.UnixMilli(eventTime).Unix(); second != w.second || w.partition == nil {
			w.second, w.partition = second, time.Unix(second, 0).In(w.sink.Zone).AppendFormat(w.partition[:0], w.sink.Partition)
		}
	}
	if p := w.open[string(w.partition)]; p != nil {
		return p, nil
	}
	if len(w.open) == w.sink.MaxOpenFiles {
		if err := w.end(w.least(func(p *part[T]) int64 { return p.lastUsed })); err != nil {
			return nil, err
		}
	}
	return w.begin(string(w.partition))
}

// begin starts a file. Its name sorts in the order of writing, and has a random part
// because checkpoint numbers repeat, in other jobs and after a rollback.
func (w *writer[T]) begin(partition string) (p *part[T], err error) {
	id := fmt.Sprintf("%03d-%06d-%s", w.task, len(w.open)+len(w.ended), strings.ToLower(rand.Text()[:16]))
	p = &part[T]{partition: partition, staged: w.owner + "-" + id, name: fmt.Sprintf("part-%08d-%s%s", w.checkpoint, id, w.sink.Extension)}
	if err := makeDir(w.staging); err != nil {
		return nil, err
	}
	if p.file, err = os.OpenFile(filepath.Join(w.staging, p.staged), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666); err != nil {
		return nil, err
	}
	w.open[partition], p.buffer = p, bufio.NewWriterSize(p.file, 64<<10)
	p.Encoder, err = w.sink.NewEncoder(p)
	return p, err
}

func (w *writer[T]) end(p *part[T]) error {
	w.held -= p.Held()
	delete(w.open, p.partition)
	w.ended[p.staged] = filepath.Join(p.partition, p.name)
	return cmp.Or(p.Close(), p.buffer.Flush(), p.file.Sync(), p.file.Close())
}

// Flush has nothing to do, since no reader sees a file before its checkpoint.
func (*writer[T]) Flush() error { return nil }

func (w *writer[T]) Prepare() ([]byte, error) {
	w.checkpoint++
	for _, p := range w.open {
		if err := w.end(p); err != nil {
			return nil, err
		}
	}
	if len(w.ended) == 0 {
		return nil, nil
	}
	for staged := range w.ended {
		// If someone has deleted it, a restart can still write it again.
		if _, err := os.Lstat(filepath.Join(w.staging, staged)); err != nil {
			return nil, err
		}
		w.sink.prepared.Store(staged, nil)
	}
	if err := syncDir(w.staging); err != nil {
		return nil, err
	}
	defer clear(w.ended)
	return json.Marshal(token{tokenVersion, w.dir, w.ended})
}

// Close ignores failures, since the next start removes what is left.
func (w *writer[T]) Close() error {
	for _, p := range w.open {
		_ = p.file.Close()
		_ = os.Remove(p.file.Name())
	}
	for staged := range w.ended {
		_ = os.Remove(filepath.Join(w.staging, staged))
	}
	return nil
}
