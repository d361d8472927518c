package checkpoint

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// FormatVersion covers the manifests and everything that they refer to.
const FormatVersion = 1

// A document is this line, with the SHA-256 of the rest, and then JSON.
const documentHeader = "featurepipe %d %x\n"

// writeDocument replaces a file durably and atomically.
func writeDocument(fs vfs.FS, path string, value any) error {
	body, err := json.Marshal(value)
	if err != nil {
		return err
	}
	file, err := fs.Create(path+partial, vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	_, err = file.Write(append(fmt.Appendf(nil, documentHeader, FormatVersion, sha256.Sum256(body)), body...))
	if err = errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	if err := fs.Rename(path+partial, path); err != nil {
		return err
	}
	return SyncDir(fs, fs.PathDir(path))
}

// partial ends the name of a file that is being written.
const partial = ".partial"

func readDocument(fs vfs.FS, path string, value any) error {
	file, err := fs.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	content, err := io.ReadAll(file)
	if err != nil {
		return err
	}
	header, body, _ := bytes.Cut(content, []byte("\n"))
	var version int
	var sum []byte
	_, err = fmt.Sscanf(string(header)+"\n", documentHeader, &version, &sum)
	if version > FormatVersion {
		return fmt.Errorf("%s has format version %d, and this release reads up to %d: use a newer one", path, version, FormatVersion)
	}
	if actual := sha256.Sum256(body); err != nil || version < 1 || !bytes.Equal(sum, actual[:]) {
		return damaged(path)
	}
	return json.Unmarshal(body, value)
}

func damaged(path string) error {
	return fmt.Errorf("%s is damaged: its checksum does not match", path)
}

// SyncDir makes the creation, renaming and removal of a directory's files durable.
func SyncDir(fs vfs.FS, dir string) error {
	file, err := fs.OpenDir(dir)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}
