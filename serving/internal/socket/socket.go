// Package socket opens unix sockets that only their owner can use, at paths of
// any length.
package socket

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"syscall"
)

// maxAddress is within every system's limit on the path in a socket's address.
const maxAddress = 100

// Listen creates a socket at path, in place of one that nothing listens on.
// Closing the listener removes it.
func Listen(path string) (net.Listener, error) {
	if info, err := os.Lstat(path); err == nil {
		if live, err := Listening(path); live || err != nil || info.Mode().Type() != os.ModeSocket {
			return nil, fmt.Errorf("listen on %s: the path is in use", path)
		}
	}
	// It is born in a private directory, so nobody connects before its mode is set.
	private, err := os.MkdirTemp(filepath.Dir(path), ".socket")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(private) }()
	born := filepath.Join(private, "s")
	inner, err := withShortPath(born, func(short string) (*net.UnixListener, error) {
		return net.ListenUnix("unix", &net.UnixAddr{Name: short})
	})
	if err != nil {
		return nil, err
	}
	inner.SetUnlinkOnClose(false)
	file, err := os.Lstat(born)
	if err := errors.Join(err, os.Chmod(born, 0o600), os.Rename(born, path)); err != nil {
		return nil, errors.Join(err, inner.Close())
	}
	return listener{inner, path, file}, nil
}

type listener struct {
	net.Listener
	path string
	file os.FileInfo
}

// Close leaves alone a socket that a successor has put at the same path.
func (l listener) Close() (err error) {
	if now, statErr := os.Lstat(l.path); statErr == nil && os.SameFile(now, l.file) {
		err = os.Remove(l.path)
	}
	return errors.Join(err, l.Listener.Close())
}

// Dial connects to the socket at path.
func Dial(ctx context.Context, path string) (net.Conn, error) {
	if _, err := os.Stat(path); err != nil {
		return nil, err
	}
	return withShortPath(path, func(short string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", short)
	})
}

// Listening reports whether a process listens at path.
func Listening(path string) (bool, error) {
	conn, err := Dial(context.Background(), path)
	switch {
	case err == nil:
		return true, conn.Close()
	case errors.Is(err, syscall.EAGAIN): // its queue is full
		return true, nil
	case errors.Is(err, os.ErrNotExist), errors.Is(err, syscall.ECONNREFUSED):
		return false, nil
	}
	return false, err
}

// withShortPath reaches a long path through a passing link to its directory.
func withShortPath[T any](path string, use func(short string) (T, error)) (none T, err error) {
	if path, err = filepath.Abs(path); err != nil {
		return none, err
	}
	if len(path) <= maxAddress {
		return use(path)
	}
	temp, err := os.MkdirTemp("/tmp", "featurepipe") // not TMPDIR, which may be as long
	if err != nil {
		return none, err
	}
	defer func() { _ = os.RemoveAll(temp) }()
	link := filepath.Join(temp, "d")
	if err := os.Symlink(filepath.Dir(path), link); err != nil {
		return none, err
	}
	return use(filepath.Join(link, filepath.Base(path)))
}
