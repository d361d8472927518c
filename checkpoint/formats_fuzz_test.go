package checkpoint

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/state"
)

func sealed(body []byte) []byte {
	return slices.Concat(documentHeader(FormatVersion, body), []byte("\n"), body)
}

func FuzzDocument(f *testing.F) {
	f.Add(sealed([]byte(`{"epoch":1}`)))
	f.Add([]byte("featurepipe 99 00\n{}"))
	f.Fuzz(func(t *testing.T, content []byte) {
		s := NewStorage(t.Context(), vfs.NewMem(), "/")
		require.NoError(t, s.place.write(runName, bytes.NewReader(slices.Clone(content))))
		if _, err := s.LastRun(); err == nil {
			_, body, _ := bytes.Cut(content, []byte("\n"))
			require.Equal(t, sealed(body), content)
		} else {
			require.ErrorContains(t, err, runName)
		}
	})
}

// Whatever a manifest with a valid checksum says, a restore writes only where it was told to.
func FuzzManifest(f *testing.F) {
	f.Add([]byte(`{"id":1,"key_groups":256,"files":[{"name":"1.sst","sha256":"00","size":1,"xxh3":"1"}],"small_files":{"OPTIONS":"AA=="},"tables":{"t":{"id":1}}}`))
	f.Add([]byte(`{"id":1,"key_groups":256,"small_files":{"../outside":"AA=="}}`))
	f.Add([]byte(`{"id":1,"key_groups":256,"files":[{"name":"../outside","sha256":"00"}]}`))
	f.Add([]byte(`{"id":"one"}`))
	f.Fuzz(func(t *testing.T, body []byte) {
		fs := vfs.NewMem()
		s, name := NewStorage(t.Context(), fs, "/storage"), numbered(1, manifestSuffix)
		require.NoError(t, s.place.write(name, bytes.NewReader(sealed(body))))
		m, err := s.Read(1)
		if err != nil {
			require.ErrorContains(t, err, name)
			return
		}
		_, _ = s.Verify(1), s.Restore(m, "/work") // Either may miss its files.
		names, err := fs.List("/")
		require.NoError(t, err)
		require.ElementsMatch(t, []string{"storage", "work"}, names)
	})
}

// Rows with a valid checksum are either refused, or all there and of use to a store.
func FuzzSavepointRows(f *testing.F) {
	f.Add([]byte("\x02\x00a\x01x\x02\x00b\x00"), int64(2))
	f.Add([]byte("\x02\x00a\x01x\x02\x00b\x00"), int64(1))
	f.Add([]byte("\x02\x00b\x00\x02\x00a\x00"), int64(2))
	f.Add([]byte("\x00\x01x"), int64(1))
	f.Add([]byte("\xff\xff\xff\xff\xff\x7f"), int64(1)<<62)
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, rows []byte, count int64) {
		content := append([]byte(rowsHeader), rows...)
		require.NoError(t, os.WriteFile(filepath.Join(dir, "part.rows"), content, 0o600))
		s := &Savepoint{
			Parts: []Part{{Name: "part.rows", Table: "t", Rows: count, Hash: fmt.Sprintf("%x", sha256.Sum256(content))}},
			place: prefix{ctx: t.Context(), root: dir},
		}
		if err := s.Verify(); err != nil {
			require.ErrorContains(t, err, "part.rows")
			return
		}
		db, err := state.Open(state.Options{
			FS: vfs.NewMem(), Dir: "db", Tables: map[string]state.TableInfo{"t": {ID: 1}}, Logger: slog.New(slog.DiscardHandler), OnError: func(error) {},
		})
		require.NoError(t, err)
		defer db.Close()
		if err := s.Import(db); err != nil {
			require.ErrorContains(t, err, "increasing order")
			return
		}
		var imported int64
		require.NoError(t, db.Rows("t", nil, func(_, _ []byte) error { imported++; return nil }))
		require.Equal(t, max(count, 0), imported)
		require.Equal(t, len(rows) == 0, imported == 0)
	})
}
