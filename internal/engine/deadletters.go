package engine

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/featurepipe/featurepipe/checkpoint"
	"github.com/featurepipe/featurepipe/streaming/connector"
)

// A Cause says why a record was set aside.
type Cause string

const (
	Bad    Cause = "bad"
	Late   Cause = "late"
	Future Cause = "future"
)

// A BadRecordError ends a run that is [Config.Strict].
type BadRecordError struct{ error }

// A letter is one line of a dead-letter file.
type letter struct {
	Cause    Cause     `json:"cause"`
	Error    string    `json:"error"`
	Operator string    `json:"operator"`
	Source   string    `json:"source,omitempty"`
	Split    string    `json:"split,omitempty"`
	Offset   int64     `json:"offset"`
	Arrival  time.Time `json:"arrival"`
	// Record is the text that was read or, once that is decoded, its value as JSON.
	Record string `json:"record,omitempty"`
	// Bytes replaces Record when it is not text.
	Bytes []byte `json:"bytes,omitempty"`
}

// SetAside makes a dead letter of the current record, whose value it is given.
func (t *Task) SetAside(cause Cause, reason error, value any) {
	record, err := json.Marshal(value)
	if err != nil { // such as NaN
		record = fmt.Appendf(nil, "%+v", value)
	}
	t.setAside(cause, reason, record)
}

// SetAsideLate is [Task.SetAside] for a record that the watermark has left behind.
func (t *Task) SetAsideLate(value any) {
	t.SetAside(Late, fmt.Errorf("its time, %s, is too far behind the watermark, %s", FormatTime(t.Meta.Time), FormatTime(t.Progress.Watermark)), value)
}

// LateOutput returns what takes an operator's late records: its side output if it
// has one, and else the dead letters.
func LateOutput[T any](t *Task, side *Stream[T]) func(T) {
	if side != nil {
		return side.Link(t)
	}
	return func(record T) { t.SetAsideLate(record) }
}

func (t *Task) setAside(cause Cause, reason error, record []byte) {
	split := t.Run.splitName(t.Meta.Split)
	if t.Run.Strict && cause == Bad && t.control != nil && t.operator == 0 {
		t.Run.Fail(connector.Permanent(BadRecordError{fmt.Errorf("%s:%d: %w", split.name, t.Meta.Offset, reason)}))
		t.interrupted()
		return
	}
	l := letter{
		Cause: cause, Error: reason.Error(), Operator: t.operators[t.operator],
		Source: split.source, Split: split.name, Offset: t.Meta.Offset, Arrival: ToTime(t.Meta.Arrival),
	}
	if utf8.Valid(record) {
		l.Record = string(record)
	} else {
		l.Bytes = record
	}
	t.counts.deadLetter(l)
	if err := t.Run.letters.add(t.checkpoint, l); err != nil {
		t.Fail(fmt.Errorf("write a dead letter: %w", err))
	}
}

// deadLetters keeps one file for each checkpoint that covers some. Resuming
// deletes the files of later checkpoints, so each letter stands exactly once.
type deadLetters struct {
	fs    vfs.FS
	dir   string
	mu    sync.Mutex
	files map[int64]*letterFile

	storage *checkpoint.Storage
	unkept  []int64 // files that are sealed, and that the storage has yet to see
}

type letterFile struct {
	file   vfs.File
	buffer *bufio.Writer
}

const letterSuffix = ".jsonl"

// letterFiles returns the checkpoints that have a file.
func letterFiles(fs vfs.FS, dir string) (ids []int64, err error) {
	names, err := fs.List(dir)
	if errors.Is(err, os.ErrNotExist) {
		return nil, nil
	}
	for _, name := range names {
		number, isLetters := strings.CutSuffix(name, letterSuffix)
		if id, notOurs := strconv.ParseInt(number, 10, 64); isLetters && notOurs == nil && name == letterName(id) {
			ids = append(ids, id)
		}
	}
	return ids, err
}

func letterName(id int64) string { return fmt.Sprintf("%08d%s", id, letterSuffix) }

func (d *deadLetters) path(id int64) string { return d.fs.PathJoin(d.dir, letterName(id)) }

func openDeadLetters(fs vfs.FS, dir string, storage *checkpoint.Storage, resumed int64) (*deadLetters, error) {
	if err := fs.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	d := &deadLetters{fs: fs, dir: dir, storage: storage, files: map[int64]*letterFile{}}
	ids, err := letterFiles(fs, dir)
	for _, id := range ids {
		if id > resumed {
			err = errors.Join(err, fs.Remove(d.path(id)))
		}
	}
	return d, errors.Join(err, checkpoint.SyncDir(fs, dir), checkpoint.SyncDir(fs, fs.PathDir(dir)), storage.DropLetters(resumed, letterSuffix))
}

func (d *deadLetters) add(checkpoint int64, l letter) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	f := d.files[checkpoint]
	if f == nil {
		if err := d.fs.MkdirAll(d.dir, 0o700); err != nil {
			return err
		}
		file, err := d.fs.Create(d.path(checkpoint), vfs.WriteCategoryUnspecified)
		if err != nil {
			return err
		}
		f = &letterFile{file, bufio.NewWriter(file)}
		d.files[checkpoint] = f
	}
	encoder := json.NewEncoder(f.buffer)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(l)
}

// seal makes a checkpoint's letters durable.
func (d *deadLetters) seal(id int64) error {
	d.mu.Lock()
	f := d.files[id]
	delete(d.files, id)
	d.mu.Unlock()
	if f == nil {
		return nil
	}
	d.unkept = append(d.unkept, id)
	return errors.Join(f.buffer.Flush(), f.file.Sync(), f.file.Close(), checkpoint.SyncDir(d.fs, d.dir))
}

// keep gives the sealed files to the storage, before a manifest covers them.
func (d *deadLetters) keep() error {
	for ; len(d.unkept) > 0; d.unkept = d.unkept[1:] {
		if err := d.storage.KeepLetters(d.path(d.unkept[0])); err != nil {
			return err
		}
	}
	return nil
}

// close leaves the letters that no checkpoint covers for whoever looks into a failure.
func (d *deadLetters) close() (err error) {
	for id := range d.files {
		err = errors.Join(err, d.seal(id))
	}
	return err
}
