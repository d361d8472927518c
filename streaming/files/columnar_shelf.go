package files

import (
	"container/list"
	"sync"
	"sync/atomic"
)

// shelfBytes is the memory of the Parquet and Arrow files that wait for their next chunk.
const shelfBytes = 256 << 20

// A shelf keeps files open between chunks, and closes those that have waited longest when it is full.
type shelf struct {
	begun atomic.Int64 // files that are partly read, on the shelf or not

	mu      sync.Mutex
	room    int64 // in bytes
	waiting list.List
	byOwner map[any]*list.Element
}

type openFile interface {
	Held() int64
	Close()
}

type shelved struct {
	owner any
	file  openFile
	size  int64
}

func newShelf(room int64) *shelf { return &shelf{room: room, byOwner: map[any]*list.Element{}} }

// put always keeps the file itself, however large.
func (s *shelf) put(owner any, file openFile) {
	s.mu.Lock()
	defer s.mu.Unlock()
	size := file.Held()
	for s.room < size && s.waiting.Len() > 0 {
		s.remove(s.waiting.Front()).Close()
	}
	s.room -= size
	s.byOwner[owner] = s.waiting.PushBack(shelved{owner, file, size})
}

// take returns an owner's file, or nil if it is not open.
func (s *shelf) take(owner any) openFile {
	s.mu.Lock()
	defer s.mu.Unlock()
	if element := s.byOwner[owner]; element != nil {
		return s.remove(element)
	}
	return nil
}

func (s *shelf) remove(element *list.Element) openFile {
	item := s.waiting.Remove(element).(shelved)
	delete(s.byOwner, item.owner)
	s.room += item.size
	return item.file
}
