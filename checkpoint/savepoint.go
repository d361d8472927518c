package checkpoint

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"

	"github.com/featurepipe/featurepipe/state"
)

// A Savepoint is a checkpoint that stands alone, with files of rows in place of Pebble's.
// It exists once its manifest is written.
type Savepoint struct {
	Manifest
	Parts []Part `json:"parts"`
	// Tombstones were the storage's at the export, and may be more than the rows have seen.
	Tombstones Tombstones `json:"tombstones,omitempty"`

	place prefix
}

// A Part is a file of consecutive rows of one table. It is a header, and then each key and
// value after its length as a varint. A key starts with its group.
type Part struct {
	Name       string `json:"name"`
	Table      string `json:"table"`
	FirstGroup byte   `json:"first_group"`
	LastGroup  byte   `json:"last_group"`
	Rows       int64  `json:"rows"`
	Size       int64  `json:"size"`
	Hash       string `json:"sha256"`
}

// A State is the tables of a [Savepoint], or of a checkpoint that was opened read-only.
type State interface {
	Read(dst []byte, table string, key state.Key) (value []byte, found bool, err error)
	Rows(table string, prefix []byte, visit func(key, value []byte) error) error
}

const savepointName = "savepoint"

var rowsHeader = fmt.Sprintf("featurepipe rows %d\n", FormatVersion)

// ErrNoSavepoint is a path without a savepoint's manifest.
var ErrNoSavepoint = errors.New("holds no savepoint, or only part of one")

// OpenSavepoint reads the manifest in a directory, or at s3://bucket/prefix. The context
// covers all later reading too.
func OpenSavepoint(ctx context.Context, path string) (*Savepoint, error) {
	s := &Savepoint{place: prefix{ctx: ctx, root: path}}
	if err := readDocument(s.place, savepointName, s); errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s %w", path, ErrNoSavepoint)
	} else if err != nil {
		return nil, err
	}
	var names []string
	for _, part := range s.Parts {
		names = append(names, part.Name)
	}
	path = s.place.path(savepointName)
	return s, cmp.Or(s.check(path), checkNames(path, names))
}

// Import puts the rows into an empty database that was opened with the savepoint's tables.
func (s *Savepoint) Import(db *state.DB) error {
	return inParallel(len(s.Parts), func(i int) error {
		return db.Import(s.Parts[i].Table, func(put func(key, value []byte) error) error { return s.read(s.Parts[i], put) })
	})
}

// Rows is as [state.DB.Rows]. After an error, what it visited must not be trusted.
func (s *Savepoint) Rows(table string, prefix []byte, visit func(key, value []byte) error) error {
	for _, part := range s.Parts {
		if part.Table != table || len(prefix) > 0 && (prefix[0] < part.FirstGroup || prefix[0] > part.LastGroup) {
			continue
		}
		err := s.read(part, func(key, value []byte) error {
			if !bytes.HasPrefix(key, prefix) {
				return nil
			}
			return visit(key, value)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// Read is as [state.DB.Read], but reads a whole file.
func (s *Savepoint) Read(dst []byte, table string, key state.Key) (value []byte, found bool, err error) {
	err = s.Rows(table, key.Bytes, func(name, stored []byte) error {
		if len(name) == len(key.Bytes) {
			dst, found = append(dst, stored...), true
		}
		return nil
	})
	return dst, found, err
}

// Verify checks every file, and reports all that fail.
func (s *Savepoint) Verify() (err error) {
	for _, part := range s.Parts {
		err = errors.Join(err, s.read(part, func(_, _ []byte) error { return nil }))
	}
	return err
}

func (s *Savepoint) read(part Part, visit func(key, value []byte) error) error {
	if err := s.place.ctx.Err(); err != nil {
		return err
	}
	path := s.place.path(part.Name)
	file, err := s.place.open(part.Name)
	if err != nil {
		return needed(path, err)
	}
	defer file.Close()
	hash := sha256.New()
	in := bufio.NewReaderSize(io.TeeReader(file, hash), readSize(s.place, file.Size()))
	// Whatever went wrong with a row, damage is the better explanation.
	rowsErr := readRows(in, file.Size(), part.Rows, visit)
	if _, err := io.Copy(io.Discard, in); err != nil {
		return err
	} else if hex.EncodeToString(hash.Sum(nil)) != part.Hash {
		return damaged(path)
	} else if rowsErr != nil {
		return fmt.Errorf("%s: %w", path, rowsErr)
	}
	return nil
}

func readRows(in *bufio.Reader, fileSize, rows int64, visit func(key, value []byte) error) error {
	if _, err := in.Discard(len(rowsHeader)); err != nil {
		return err
	}
	var fields [2][]byte
	for range rows {
		for i := range fields {
			size, err := binary.ReadUvarint(in)
			if err != nil || size > uint64(fileSize) {
				return cmp.Or(err, io.ErrUnexpectedEOF)
			}
			fields[i] = slices.Grow(fields[i][:0], int(size))[:size]
			if _, err := io.ReadFull(in, fields[i]); err != nil {
				return err
			}
		}
		if len(fields[0]) == 0 {
			return errors.New("a row has no key")
		} else if err := visit(fields[0], fields[1]); err != nil {
			return err
		}
	}
	if _, err := in.ReadByte(); err != io.EOF {
		return cmp.Or(err, fmt.Errorf("it has more than the %d rows that the savepoint lists", rows))
	}
	return nil
}
