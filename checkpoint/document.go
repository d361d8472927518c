package checkpoint

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/bits"
)

// FormatVersion covers the manifests and everything that they refer to.
const FormatVersion = 1

var (
	// ErrDamaged is a file that is missing, or does not match its checksum. A read that fails is not.
	ErrDamaged = errors.New("damaged")
	// ErrNewer is a file that only a later release can read.
	ErrNewer = errors.New("use a newer release")
)

func damaged(path string) error {
	return fmt.Errorf("%s is %w: its checksum does not match", path, ErrDamaged)
}

// needed makes damage of the absence of a file that must be there.
func needed(path string, err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return missing(path)
	}
	return err
}

type missing string

func (m missing) Error() string { return string(m) + " is missing" }
func (missing) Unwrap() error   { return ErrDamaged }

// A document is this line, and then JSON. The SHA-256 covers the version too.
func documentHeader(version int, body []byte) []byte {
	return fmt.Appendf(nil, "featurepipe %d %x", version, sha256.Sum256(fmt.Appendf(nil, "%d\n%s", version, body)))
}

func writeDocument(p place, name string, value any) error {
	body, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return p.write(name, io.MultiReader(bytes.NewReader(append(documentHeader(FormatVersion, body), '\n')), bytes.NewReader(body)))
}

func readDocument(p place, name string, value any) error {
	content, err := readAll(p, name)
	if err != nil {
		return err
	}
	header, body, _ := bytes.Cut(content, []byte("\n"))
	ours := documentHeader(FormatVersion, body)
	if bytes.Equal(header, ours) {
		if err := json.Unmarshal(body, value); err != nil {
			return fmt.Errorf("%s: %w", p.path(name), err)
		}
		return nil
	}
	var version int
	if _, err := fmt.Sscanf(string(header), "featurepipe %d ", &version); err == nil && version > FormatVersion && !oneBitApart(header, ours) {
		return fmt.Errorf("%s has format version %d, and this release reads up to %d: %w", p.path(name), version, FormatVersion, ErrNewer)
	}
	return damaged(p.path(name))
}

// oneBitApart tells a flipped bit in the version from a later version.
func oneBitApart(a, b []byte) bool {
	flipped := 0
	for i := range min(len(a), len(b)) {
		flipped += bits.OnesCount8(a[i] ^ b[i])
	}
	return len(a) == len(b) && flipped == 1
}

func readAll(p place, name string) ([]byte, error) {
	file, err := p.open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	content := make([]byte, file.Size())
	_, err = io.ReadFull(file, content)
	return content, err
}
