package engine

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"slices"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/featurepipe/featurepipe/streaming/connector"
)

// A logPartition says which records of one partition have counted.
type logPartition struct {
	// Mark tells the log from an earlier one of the same name.
	Mark string `json:"mark,omitempty"`
	// From is where the job began to read the log itself, if it has. Its split's
	// position is where it has got to.
	From *int64 `json:"from,omitempty"`
	// Archived came from archives, and Newest is the latest time among them.
	Archived offsets `json:"archived,omitzero"`
	Newest   int64   `json:"newest"`
}

// offsets is a set, because an archive's rows come in any order and its offsets have gaps.
type offsets struct{ set *roaring64.Bitmap }

func (o offsets) holds(offset int64) bool { return o.set != nil && o.set.Contains(uint64(offset)) }

func (o offsets) end() int64 {
	if o.set == nil || o.set.IsEmpty() {
		return 0
	}
	return int64(o.set.Maximum()) + 1
}

func (o *offsets) add(offset int64) (isNew bool) {
	if o.set == nil {
		o.set = roaring64.New()
	}
	return o.set.CheckedAdd(uint64(offset))
}

func (o offsets) MarshalJSON() ([]byte, error) {
	o.set.RunOptimize()
	data, err := o.set.MarshalBinary()
	if err != nil {
		return nil, err
	}
	return json.Marshal(data)
}

func (o *offsets) UnmarshalJSON(text []byte) error {
	var data []byte
	if err := json.Unmarshal(text, &data); err != nil {
		return err
	}
	o.set = roaring64.New()
	return o.set.UnmarshalBinary(data)
}

func (m *seamState) partition(name string) *logPartition {
	if m.Partitions[name] == nil {
		m.Partitions[name] = &logPartition{Newest: MinTime}
	}
	return m.Partitions[name]
}

// topics names the logs of which the job has read some partition itself or, if not live, from an archive.
func (m *seamState) topics(live bool) []string {
	topics := map[string]bool{}
	for name, p := range m.Partitions {
		if live && p.From != nil || !live && p.Archived.set != nil {
			topics[path.Dir(name)] = true
		}
	}
	return slices.Sorted(maps.Keys(topics))
}

func errOtherTopic(archived, live []string) error {
	return fmt.Errorf("the archive is of the topics %q and the job reads %q, so offsets cannot tell which events are in both: "+
		"use the same topic, or export the archive without its _offset column and start with an empty data directory", archived, live)
}

// claim reports whether the current record, which is from an archive, has yet to count.
func (s *sourceTask[T]) claim(origin connector.Origin) bool {
	p := s.seam.Partitions[origin.Split]
	if p == nil {
		if topic, live := path.Dir(origin.Split), s.seam.topics(true); live != nil && !slices.Contains(live, topic) {
			s.Fail(connector.Permanent(errOtherTopic([]string{topic}, live)))
		}
		p = s.seam.partition(origin.Split)
	}
	if p.Mark = cmp.Or(p.Mark, origin.Mark); origin.Mark != "" && origin.Mark != p.Mark {
		s.Fail(connector.Permanent(fmt.Errorf("its offset in %s is that of another topic of the same name (the ids are %s and %s), "+
			"so offsets cannot tell which events have counted: export one topic's archive without its _offset column",
			origin.Split, origin.Mark, p.Mark)))
	}
	if p.From != nil && *p.From <= origin.Offset && origin.Offset < s.saved[origin.Split].Offset {
		return false
	}
	p.Newest = max(p.Newest, s.Meta.Time)
	return p.Archived.add(origin.Offset)
}

// starts returns the positions to open the source with: those of files or those of a log.
func (s *sourceTask[T]) starts() map[string]connector.Position {
	starts := s.positions()
	for name, p := range s.seam.Partitions {
		start, resumes := starts[name]
		switch {
		case !s.seam.isLog:
			delete(starts, name)
		case resumes:
			// An archive may begin further on, and leave the records before it to the log.
			for p.Archived.holds(start.Offset) {
				start.Offset++
			}
			starts[name] = start
		case p.Archived.set != nil:
			starts[name] = connector.Position{Offset: p.Archived.end(), Mark: p.Mark}
			if absent := p.Archived.end() - int64(p.Archived.set.Minimum()+p.Archived.set.GetCardinality()); absent > 0 {
				s.Run.Logger.Warn("the archive has gaps: they are bad records, tombstones, transaction markers or missing files",
					"partition", name, "offsets", absent)
			}
		}
	}
	return starts
}

// checkTopics refuses a first reading of logs that have nothing to do with the archive.
func (s *sourceTask[T]) checkTopics(found []connector.Split[T]) error {
	archived := s.seam.topics(false)
	if !s.seam.isLog || archived == nil || s.seam.topics(true) != nil {
		return nil
	}
	var live []string
	for _, split := range found {
		if live = append(live, path.Dir(split.Name)); slices.Contains(archived, path.Dir(split.Name)) {
			return nil
		}
	}
	return connector.Permanent(errOtherTopic(archived, slices.Compact(live)))
}

// joinSeam notes that the job reads a partition of the log.
func (s *sourceTask[T]) joinSeam(sp *split[T]) {
	p := s.seam.partition(sp.name)
	if sp.partition, p.Mark = p, cmp.Or(sp.position.Mark, p.Mark); p.From == nil {
		p.From = new(sp.position.Offset)
	}
	if h := s.seam.History; h != nil {
		sp.overlap = h.overlapOf(sp.name, max(sp.newest, p.Newest))
	}
}
