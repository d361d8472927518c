package checkpoint

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"time"
)

// A hold keeps a checkpoint from clean-up, by any process. It lapses if its maker dies.
type hold struct {
	Checkpoint int64     `json:"checkpoint"`
	Until      time.Time `json:"until"`
}

const holdSuffix, holdTime = ".hold", time.Hour

// Hold keeps a checkpoint and its files until release is called.
func (s *Storage) Hold(id int64) (release func(), err error) {
	name := rand.Text() + holdSuffix
	renew := func() error { return writeDocument(s.place, name, hold{id, time.Now().Add(holdTime)}) }
	// No job can go on in a storage that takes no writes, and its state must still get out.
	if err := renew(); err != nil && !errors.Is(err, fs.ErrPermission) && !errors.Is(err, syscall.EROFS) && !errors.Is(err, syscall.ENOSPC) {
		return nil, err
	}
	held, end := context.WithCancel(context.Background())
	var renewer sync.WaitGroup
	renewer.Go(func() {
		for {
			select {
			case <-held.Done():
				_ = NewStorage(context.Background(), s.fs, s.location).place.remove(name) // or it lapses
				return
			case <-time.After(holdTime / 12):
				_ = renew() // There are more chances.
			}
		}
	})
	return func() { end(); renewer.Wait() }, nil
}

// held returns the checkpoints that are held, and the names of the holds that have lapsed.
func (s *Storage) held(files map[string]int64) (ids map[int64]bool, lapsed []string, err error) {
	ids = map[int64]bool{}
	for name := range files {
		if !strings.HasSuffix(name, holdSuffix) {
			continue
		}
		var h hold
		if err := s.ReadDocument(name, &h); err != nil && !errors.Is(err, ErrDamaged) {
			return nil, nil, err
		} else if time.Now().Before(h.Until) {
			ids[h.Checkpoint] = true
		} else {
			lapsed = append(lapsed, name)
		}
	}
	return ids, lapsed, nil
}

// ourFile keeps clean-up from anything else, should a storage be given a directory that is in use.
var ourFile = regexp.MustCompile(`^[0-9a-f]{64}(\..*\.partial)?$`)

// Retain deletes all but the newest checkpoints and those that are held, and then the
// files that none of them needs. While a manifest cannot be read, it deletes no file.
func (s *Storage) Retain(count int) error {
	// The lists come before the fence, so that they have nothing of a successor's.
	stored, err := s.place.list(filesDir)
	if err != nil {
		return err
	}
	files, err := s.place.list("")
	if err != nil {
		return err
	}
	held, obsolete, err := s.held(files)
	if err != nil {
		return err
	}
	ids, inUse := numbers(files, manifestSuffix), map[string]bool{}
	var unreadable error
	for i, id := range ids {
		if i < len(ids)-count && !held[id] {
			obsolete = append(obsolete, numbered(id, manifestSuffix))
		} else if m, err := s.Read(id); err != nil {
			unreadable = err
		} else {
			for _, file := range m.Files {
				inUse[file.Hash] = true
			}
		}
	}
	if err := s.fence(); err != nil {
		return err
	}
	for _, name := range obsolete {
		if err := s.place.remove(name); err != nil {
			return err
		}
	}
	if err := errors.Join(unreadable, s.place.sync("")); err != nil {
		return err
	}
	if err := sweep(s.place, stored, inUse); err != nil || s.cache == nil {
		return err
	}
	cached, err := s.cache.list(filesDir)
	return errors.Join(err, sweep(s.cache, cached, inUse))
}

func sweep(p place, files map[string]int64, inUse map[string]bool) error {
	var unused []string
	for name := range files {
		if !inUse[name] && ourFile.MatchString(name) {
			unused = append(unused, filesDir+"/"+name)
		}
	}
	return inParallel(len(unused), func(i int) error { return p.remove(unused[i]) })
}
