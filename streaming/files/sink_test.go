package files_test

import (
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/streaming/connector"
	"github.com/featurepipe/featurepipe/streaming/files"
)

// A task writes ids, as one task of a sink.
type task struct {
	*testing.T
	connector.Writer[int]
	sink connector.Sink[int]
}

// openTask opens a sink of its own, as a new process would.
func openTask(t *testing.T, output files.Output, id connector.Task) task {
	sink := files.Sink(files.JSONLines[int](), output)
	id.Count = max(id.Count, 1)
	writer, err := sink.Open(t.Context(), id)
	require.NoError(t, err)
	return task{t, writer, sink}
}

func (k task) write(ids ...int) task {
	for _, id := range ids {
		require.NoError(k, k.Write(id, int64(id)*time.Hour.Milliseconds()))
	}
	return k
}

func (k task) prepare() []byte {
	token, err := k.Prepare()
	require.NoError(k, err)
	return token
}

func (k task) commit(token []byte) {
	require.NoError(k, k.sink.(connector.Committer).Commit(k.Context(), token))
}

// tree returns "directory:lines" for each visible file in order of name, and counts the hidden ones.
func tree(t *testing.T, dir string) (visible []string, hidden int) {
	require.NoError(t, fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		} else if path[0] == '.' {
			hidden++
			return nil
		}
		data, err := os.ReadFile(filepath.Join(dir, path))
		visible = append(visible, filepath.Dir(path)+":"+strings.Join(strings.Fields(string(data)), " "))
		return err
	}))
	return visible, hidden
}

func requireTree(t *testing.T, dir string, hidden int, visible ...string) {
	t.Helper()
	gotVisible, gotHidden := tree(t, dir)
	require.Equal(t, visible, gotVisible)
	require.Equal(t, hidden, gotHidden, "hidden files")
}

func TestFilesAppearAtCommit(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new", "out")
	k := openTask(t, files.Output{Dir: dir, MaxFileSize: 6}, connector.Task{})
	require.Nil(t, k.prepare())
	first, second := k.write(1, 2, 3, 4).prepare(), k.write(5, 6, 7).prepare()
	require.NoError(t, k.write(8, 9, 10, 11).Close())
	requireTree(t, dir, 3)
	k.commit(first)
	k.commit(first)
	requireTree(t, dir, 1, ".:1 2 3", ".:4")
	k.commit(second)
	requireTree(t, dir, 0, ".:1 2 3", ".:4", ".:5 6 7")

	require.NoError(t, os.RemoveAll(dir))
	k.commit(second)
	require.NoDirExists(t, dir)
}

func TestLeftoversGoAndOthersStay(t *testing.T) {
	output, ours := files.Output{Dir: t.TempDir()}, connector.Task{Job: "a", Operator: "out", Lineage: "one", Count: 5}
	for ours.Index = range ours.Count {
		k := openTask(t, output, ours).write(1)
		k.prepare()
		k.write(2)
	}
	var others []task
	for _, id := range []connector.Task{{Job: "b", Operator: "out", Lineage: "one"}, {Job: "a", Operator: "other", Lineage: "one"}, {Job: "a", Operator: "out", Lineage: "two"}} {
		others = append(others, openTask(t, output, id).write(3))
	}
	requireTree(t, output.Dir, 13)

	ours.Count = 2
	for ours.Index = range ours.Count {
		others = append(others, openTask(t, output, ours).write(3))
	}
	for _, k := range others {
		k.commit(k.prepare())
	}
	requireTree(t, output.Dir, 0, ".:3", ".:3", ".:3", ".:3", ".:3")
}

func TestRepeatedCheckpointOverwritesNothing(t *testing.T) {
	output := files.Output{Dir: t.TempDir()}
	for range 2 {
		k := openTask(t, output, connector.Task{}).write(1)
		k.commit(k.prepare())
	}
	requireTree(t, output.Dir, 0, ".:1", ".:1")
}

func TestCommitAfterTheDirectoryChanged(t *testing.T) {
	old, moved, other := filepath.Join(t.TempDir(), "old"), filepath.Join(t.TempDir(), "moved"), t.TempDir()
	k := openTask(t, files.Output{Dir: old}, connector.Task{})
	first, second := k.write(1).prepare(), k.write(2).prepare()
	task{T: t, sink: files.Sink(files.JSONLines[int](), files.Output{Dir: other})}.commit(first)
	require.NoError(t, os.Rename(old, moved))
	task{T: t, sink: files.Sink(files.JSONLines[int](), files.Output{Dir: moved})}.commit(second)
	requireTree(t, moved, 0, ".:1", ".:2")
}

func TestDeletedStagingIsNoticed(t *testing.T) {
	dir := t.TempDir()
	k := openTask(t, files.Output{Dir: dir}, connector.Task{})
	token := k.write(1).prepare()
	k.write(2)
	require.NoError(t, os.RemoveAll(dir))
	require.ErrorContains(t, k.sink.(connector.Committer).Commit(t.Context(), token), "deleted before it was committed")
	_, err := k.Prepare()
	require.ErrorIs(t, err, fs.ErrNotExist)
}

func TestPartitions(t *testing.T) {
	dir := t.TempDir()
	k := openTask(t, files.Output{Dir: dir, Partition: files.Daily, MaxOpenFiles: 2}, connector.Task{})
	k.commit(k.write(0, 24, 23, -1, 1, 25).prepare())
	requireTree(t, dir, 0, "dt=1969-12-31:-1", "dt=1970-01-01:0 23 1", "dt=1970-01-02:24", "dt=1970-01-02:25")

	dir = t.TempDir()
	k = openTask(t, files.Output{Dir: dir, Partition: files.Hourly, Zone: time.FixedZone("", 2*3600)}, connector.Task{})
	k.commit(k.write(23).prepare())
	requireTree(t, dir, 0, "dt=1970-01-02/hour=01:23")
}

// A hoarder holds a MiB for each record, and counts what all of its kind hold.
type hoarder struct {
	held  int
	total *int
}

func (h *hoarder) Encode(*int) error { h.held += 1 << 20; *h.total += 1 << 20; return nil }
func (h *hoarder) Held() int         { return h.held }
func (h *hoarder) Flush() error      { *h.total -= h.held; h.held = 0; return nil }
func (h *hoarder) Close() error      { return h.Flush() }

func TestMemoryIsBoundedAcrossPartitions(t *testing.T) {
	total, most := 0, 0
	encoding := files.Encoding[int]{NewEncoder: func(io.Writer) (files.Encoder[int], error) { return &hoarder{total: &total}, nil }}
	writer, err := files.Sink(encoding, files.Output{Dir: t.TempDir(), Partition: files.Hourly}).Open(t.Context(), connector.Task{Count: 1})
	require.NoError(t, err)
	for i := range 500 {
		task{T: t, Writer: writer}.write(i % 30)
		most = max(most, total)
	}
	require.Equal(t, 16<<20, most)
	require.NoError(t, writer.Close())
}

func TestWrongOutputIsRefused(t *testing.T) {
	dir := t.TempDir()
	for output, cause := range map[files.Output]string{
		{}:                                "Output.Dir",
		{Dir: dir, MaxFileSize: -1}:       "negative",
		{Dir: dir, Partition: "%Y-%m-%d"}: "not a time layout",
		{Dir: dir, Partition: "../2006"}:  "not a time layout",
		{Dir: dir, Partition: "_y=2006"}:  "not a time layout",
	} {
		_, err := files.Sink(files.JSONLines[int](), output).Open(t.Context(), connector.Task{Count: 1})
		require.ErrorContains(t, err, cause)
		require.True(t, connector.IsPermanent(err))
	}
	_, err := files.Sink(files.JSONLines[struct{ Done chan int }](), files.Output{Dir: dir}).Open(t.Context(), connector.Task{Count: 1})
	require.ErrorContains(t, err, "Done")

	require.ErrorContains(t, files.Sink(files.JSONLines[int](), files.Output{Dir: dir}).(connector.Committer).Commit(t.Context(), []byte(`{"v":2}`)), "newer version")
}
