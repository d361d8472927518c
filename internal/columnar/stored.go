package columnar

import (
	"io"

	"github.com/featurepipe/featurepipe/internal/objects"
)

// stored is a file's bytes. It keeps both ends, which on S3 saves most of a small file's requests.
type stored struct {
	*objects.Object
	block      int64 // bytes worth reading at once
	head, tail []byte
	err        error // a failure to read, as opposed to a fault in what was read
}

func (s *stored) readEnds() error {
	tail := make([]byte, min(s.Size(), tailSize))
	if _, err := s.ReadAt(tail, s.Size()-int64(len(tail))); err != nil {
		return err
	}
	s.tail, s.head = tail, make([]byte, min(s.Size(), headSize))
	_, err := s.ReadAt(s.head, 0)
	return err
}

func (s *stored) ReadAt(p []byte, offset int64) (int, error) {
	if within := offset - (s.Size() - int64(len(s.tail))); within >= 0 && within+int64(len(p)) <= int64(len(s.tail)) {
		return copy(p, s.tail[within:]), nil
	}
	n, err := s.Object.ReadAt(p, offset)
	if err != nil && err != io.EOF {
		s.err = err
	}
	return n, err
}

// reader reads from the beginning.
func (s *stored) reader() *io.SectionReader { return io.NewSectionReader(s, 0, s.Size()) }
