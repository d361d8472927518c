package objects_test

import (
	"bytes"
	"context"
	"io"
	"io/fs"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/stretchr/testify/require"

	"github.com/featurepipe/featurepipe/internal/objects"
	"github.com/featurepipe/featurepipe/internal/testservers"
)

const severalParts = 17 << 20

func inBothPlaces(t *testing.T, test func(t *testing.T, dir string)) {
	t.Run("local", func(t *testing.T) { test(t, t.TempDir()) })
	t.Run("s3", func(t *testing.T) { test(t, testservers.S3(t)) })
}

func start(t *testing.T, ctx context.Context, path string, content []byte) *objects.Writer {
	t.Helper()
	writer, err := objects.Create(ctx, path)
	require.NoError(t, err)
	_, err = io.Copy(writer, struct{ io.Reader }{bytes.NewReader(content)})
	require.NoError(t, err)
	return writer
}

func put(t *testing.T, path, content string) {
	t.Helper()
	require.NoError(t, start(t, t.Context(), path, []byte(content)).Commit())
}

func open(t *testing.T, path string) *objects.Object {
	t.Helper()
	object, err := objects.Open(t.Context(), path)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, object.Close()) })
	return object
}

func TestFileAppearsWholeAtCommit(t *testing.T) {
	inBothPlaces(t, func(t *testing.T, dir string) {
		for _, size := range []int{0, 1000, 8 << 20, severalParts} {
			path, content := objects.Join(dir, "a/b=é +%/c"), make([]byte, size)
			_, _ = rand.NewChaCha8([32]byte{}).Read(content)
			writer := start(t, t.Context(), path, content)
			_, err := objects.Open(t.Context(), path)
			require.ErrorIs(t, err, fs.ErrNotExist)
			require.ErrorContains(t, err, path)
			require.NoError(t, writer.Commit())
			writer.Abort()

			object := open(t, path)
			require.EqualValues(t, size, object.Size())
			end := make([]byte, size/2+1)
			n, err := object.ReadAt(end, int64(size-size/2))
			require.Equal(t, io.EOF, err)
			require.True(t, bytes.Equal(content[size-size/2:], end[:n]))
			require.NoError(t, object.Close())
			all, err := io.ReadAll(object)
			require.NoError(t, err)
			require.True(t, bytes.Equal(content, all))
			require.NoError(t, objects.Delete(t.Context(), path))
			require.NoError(t, objects.Delete(t.Context(), path))
		}
	})
}

func TestUnfinishedWriteLeavesTheOldFileAlone(t *testing.T) {
	inBothPlaces(t, func(t *testing.T, dir string) {
		path := objects.Join(dir, "a")
		put(t, path, "old")
		for _, size := range []int{10, severalParts} {
			aborted := start(t, t.Context(), path, make([]byte, size))
			aborted.Abort()
			require.ErrorIs(t, aborted.Commit(), fs.ErrClosed)
		}
		ctx, cancel := context.WithCancel(t.Context())
		cancelled := start(t, ctx, path, make([]byte, 9<<20))
		cancel()
		require.ErrorIs(t, cancelled.Commit(), context.Canceled)

		listed, err := objects.List(t.Context(), dir)
		require.NoError(t, err)
		require.Equal(t, []objects.Info{{Path: path, Size: 3}}, listed)
		if bucket, ok := strings.CutPrefix(dir, "s3://"); ok {
			pending, err := testservers.S3Client(t).ListMultipartUploads(t.Context(), &s3.ListMultipartUploadsInput{Bucket: &bucket})
			require.NoError(t, err)
			require.Empty(t, pending.Uploads)
		}
	})
}

func TestListStaysInItsDirectory(t *testing.T) {
	inBothPlaces(t, func(t *testing.T, dir string) {
		for _, name := range []string{"a/z", "a/b/c", "ab"} {
			put(t, objects.Join(dir, name), name)
		}
		listed, err := objects.List(t.Context(), dir+"/a")
		require.NoError(t, err)
		require.Equal(t, []objects.Info{{Path: dir + "/a/b/c", Size: 5}, {Path: dir + "/a/z", Size: 3}}, listed)
		listed, err = objects.List(t.Context(), dir+"/none")
		require.NoError(t, err)
		require.Empty(t, listed)
	})
}

func TestObjectNeverMixesVersions(t *testing.T) {
	inBothPlaces(t, func(t *testing.T, dir string) {
		put(t, dir+"/a", "first")
		object := open(t, dir+"/a")
		put(t, dir+"/a", "other")
		require.NoError(t, object.Close())
		_, err := io.ReadAll(object)
		require.ErrorIs(t, err, objects.ErrChanged)
	})
}

// serve replaces the test's S3 server.
func serve(t *testing.T, handler http.HandlerFunc) (bucket string) {
	bucket = testservers.S3(t)
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	t.Setenv("AWS_ENDPOINT_URL", server.URL)
	return bucket
}

func TestReadGoesOnAfterABrokenResponse(t *testing.T) {
	var gets atomic.Int32
	bucket := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if w.Header().Set("ETag", `"1"`); r.Method == http.MethodGet && gets.Add(1) == 1 {
			w.Header().Set("Content-Length", "10")
			_, _ = io.WriteString(w, "012")
			return
		}
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader("0123456789"))
	})
	all, err := io.ReadAll(open(t, bucket+"/a"))
	require.NoError(t, err)
	require.Equal(t, "0123456789", string(all))
}

func TestErrorsHoldNoSecret(t *testing.T) {
	bucket := serve(t, func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusForbidden)
		_, _ = io.WriteString(w, "<Error><Code>InvalidToken</Code><Message>hunter2 is wrong</Message></Error>")
	})
	_, err := objects.List(t.Context(), bucket)
	require.ErrorIs(t, err, fs.ErrPermission)
	require.ErrorContains(t, err, "InvalidToken")
	require.NotContains(t, err.Error(), "hunter2")

	_, err = objects.Open(t.Context(), "s3://me:hunter2@bucket/a")
	require.ErrorIs(t, err, fs.ErrInvalid)
	require.NotContains(t, err.Error(), "hunter2")

	config := filepath.Join(t.TempDir(), "config")
	require.NoError(t, os.WriteFile(config, []byte("[profile p]\ncredential_process = echo hunter2\n"), 0o600))
	t.Setenv("AWS_CONFIG_FILE", config)
	t.Setenv("AWS_PROFILE", "p")
	t.Setenv("AWS_ACCESS_KEY_ID", "")
	_, err = objects.List(t.Context(), bucket)
	require.ErrorContains(t, err, "credential_process")
	require.NotContains(t, err.Error(), "hunter2")
}
