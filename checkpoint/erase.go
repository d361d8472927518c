package checkpoint

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"slices"
	"strconv"

	"github.com/zeebo/xxh3"

	"github.com/featurepipe/featurepipe/schemas"
)

// Tombstones stand for the entities that were erased, without naming them. Their methods
// never change them in place.
type Tombstones []tombstoneSet

// A tombstoneSet has values of one column. Only a merger of two storages gives a column several.
type tombstoneSet struct {
	Column string `json:"column"`
	Salt   uint64 `json:"salt,string"`
	// Hashes are in order. Each is the hex of a hint, and then of 14 bytes of a SHA-256.
	Hashes []string `json:"hashes"`
}

// hint is cheap, and spares most keys the hash.
func hint(salt uint64, text []byte) uint16 { return uint16(xxh3.HashSeed(text, salt)) }

func hashOf(salt uint64, text []byte) (hash [32]byte) {
	sum := sha256.Sum256(append(binary.BigEndian.AppendUint64(make([]byte, 0, 128), salt), text...))
	binary.BigEndian.PutUint16(sum[:], hint(salt, text))
	hex.Encode(hash[:], sum[:16])
	return hash
}

// With adds values of a column. An integer is given as its decimal text.
func (t Tombstones) With(column string, values []string) Tombstones {
	set := tombstoneSet{Column: column, Salt: xxh3.HashString(rand.Text())}
	if at := slices.IndexFunc(t, func(s tombstoneSet) bool { return s.Column == column }); at >= 0 {
		set.Salt = t[at].Salt
	}
	for _, value := range values {
		hash := hashOf(set.Salt, []byte(value))
		set.Hashes = append(set.Hashes, string(hash[:]))
	}
	return t.Union(Tombstones{set})
}

// Union returns the tombstones of both.
func (t Tombstones) Union(other Tombstones) Tombstones {
	t = slices.Clone(t)
	for _, set := range other {
		at := slices.IndexFunc(t, func(s tombstoneSet) bool { return s.Column == set.Column && s.Salt == set.Salt })
		if at < 0 {
			at, t = len(t), append(t, tombstoneSet{Column: set.Column, Salt: set.Salt})
		}
		t[at].Hashes = slices.Compact(slices.Sorted(slices.Values(slices.Concat(t[at].Hashes, set.Hashes))))
	}
	return t
}

// Count is the number of tombstones.
func (t Tombstones) Count() (count int) {
	for _, set := range t {
		count += len(set.Hashes)
	}
	return count
}

const erasedName = "erased"

// Tombstones returns those that the storage keeps, whatever checkpoint a job goes back to.
func (s *Storage) Tombstones() (t Tombstones, err error) {
	if err := s.ReadDocument(erasedName, &t); err != nil {
		// That is no damage of a checkpoint's, for which an older one would do.
		return nil, fmt.Errorf("read which entities were erased: %v", err)
	}
	return t, nil
}

// AddTombstones makes the storage keep some more.
func (s *Storage) AddTombstones(more Tombstones) error {
	kept, err := s.Tombstones()
	if all := kept.Union(more); err == nil && all.Count() > kept.Count() {
		return s.WriteDocument(erasedName, all)
	}
	return err
}

// A Sieve recognises the encoded keys that hold an erased value. It is safe for concurrent use.
type Sieve struct {
	parts       []sievePart
	fingerprint uint64
}

type sievePart struct {
	signed, text bool
	sets         []*hintedSet
}

type hintedSet struct {
	tombstoneSet
	hints [1 << 16 / 8]byte
}

// Sieve is nil, which catches nothing, if no part of the key has a tombstone.
func (t Tombstones) Sieve(key schemas.KeyParts) *Sieve {
	s, last := new(Sieve), 0
	for i, column := range key {
		part := sievePart{signed: column.Type == "int64", text: column.Type == "string"}
		for _, set := range t {
			if set.Column != column.Name {
				continue
			}
			hinted := &hintedSet{tombstoneSet: set}
			for _, hash := range set.Hashes {
				h, _ := strconv.ParseUint(hash[:4], 16, 16) // The document had a checksum.
				hinted.hints[h/8] |= 1 << (h % 8)
				s.fingerprint += xxh3.HashStringSeed(hash, uint64(i))
			}
			part.sets, last = append(part.sets, hinted), i+1
		}
		s.parts = append(s.parts, part)
	}
	if s.parts = s.parts[:last]; last == 0 {
		return nil
	}
	return s
}

// Fingerprint changes with what the sieve catches, and is zero for nothing.
func (s *Sieve) Fingerprint() uint64 {
	if s == nil {
		return 0
	}
	return s.fingerprint
}

// Catches takes a key's encoding, which may have a suffix.
func (s *Sieve) Catches(key []byte) bool { return s != nil && s.catches(key) }

func (s *Sieve) catches(key []byte) bool {
	var digits [20]byte
	for _, part := range s.parts {
		n, size := binary.Uvarint(key)
		if size <= 0 || part.text && n > uint64(len(key)-size) {
			return false
		}
		var text []byte
		switch key = key[size:]; {
		case part.text:
			text, key = key[:n], key[n:]
		case part.signed:
			text = strconv.AppendInt(digits[:0], int64(n>>1)^-int64(n&1), 10)
		default:
			text = strconv.AppendUint(digits[:0], n, 10)
		}
		for _, set := range part.sets {
			if h := hint(set.Salt, text); set.hints[h/8]&(1<<(h%8)) != 0 && set.has(text) {
				return true
			}
		}
	}
	return false
}

func (s *hintedSet) has(text []byte) bool {
	hash := hashOf(s.Salt, text)
	_, found := slices.BinarySearch(s.Hashes, string(hash[:]))
	return found
}

// Forget says that the next database to be saved is not the one that was restored,
// although its files may have the same names.
func (s *Storage) Forget() { s.known = nil }
