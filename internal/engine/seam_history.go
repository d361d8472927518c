package engine

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"log/slog"
	"slices"
)

const (
	// mostDoubt is how many unknown events it can take to show that a partition is past the history.
	mostDoubt = 10
	// wellPast is how far beyond the history an event of it may still turn up in a log.
	wellPast = day
)

// A history is what a source knows of the events that it read from files without offsets.
type history struct {
	Oldest int64 `json:"oldest"`
	Newest int64 `json:"newest"`
	// Prints are those of all events from Floor on that the log has not repeated yet.
	Floor  int64  `json:"floor"`
	Prints prints `json:"prints"`

	Overlaps map[string]*overlap `json:"overlaps,omitempty"`
	// The events of the log so far: found among the prints, taken for older history, and
	// missing from the history though well within its time.
	Matched int64 `json:"matched"`
	Assumed int64 `json:"assumed"`
	Lacked  int64 `json:"lacked"`
	Passed  bool  `json:"passed"`
}

// An overlap is how far one partition has come through the history.
type overlap struct {
	// Doubt rises with each old event, so that one wrong date among them ends nothing.
	Doubt int  `json:"doubt"`
	Past  bool `json:"past"`
}

// overlapOf takes the newest time that a partition has reached before.
func (h *history) overlapOf(partition string, newest int64) *overlap {
	if h.Overlaps == nil {
		h.Overlaps = map[string]*overlap{}
	}
	if h.Overlaps[partition] == nil {
		h.Overlaps[partition] = &overlap{Past: newest > h.Newest}
	}
	return h.Overlaps[partition]
}

// historyHolds judges the current record, which is from a log.
func (s *sourceTask[T]) historyHolds(sp *split[T], value *T) bool {
	h, o, at := s.seam.History, sp.overlap, s.Meta.Time
	switch {
	case at < h.Oldest:
		return false
	case at < h.Floor:
		if !o.Past {
			o.Doubt = min(o.Doubt+1, mostDoubt-1)
			h.Assumed++
		}
		return !o.Past
	case at <= h.Newest && h.Prints.use(at, s.seam.print(value)):
		o.Doubt = 0
		h.Matched++
		return true
	case at <= h.Newest-s.lag:
		h.Lacked++
	}
	o.Past, o.Doubt = o.Past || o.Doubt == 0, max(o.Doubt-1, 0)
	return false
}

// reviewHistory is for a source that has caught up with its log.
func (s *sourceTask[T]) reviewHistory() {
	h := s.seam.History
	if !h.Passed && s.Progress.Newest > h.Newest {
		h.Passed = true
		level, message := slog.LevelInfo, "passed the end of the history"
		if h.Lacked > max(h.Matched, witnesses) {
			level, message = slog.LevelWarn, message+", which lacks most events of its last span: if its values differ from the topic's, they have counted twice"
		}
		s.Run.Logger.Log(s.Run.ctx, level, message, "source", s.stage.id, "end", FormatTime(h.Newest),
			"skipped_by_fingerprint", h.Matched, "skipped_by_age", h.Assumed, "older_but_counted", h.Lacked)
	}
	beyond := h.Newest + max(wellPast, s.lag)
	mayRepeat := func(sp *split[T]) bool {
		return sp.newest <= beyond && (!sp.caughtUp || s.Run.Now()-sp.quietSince < s.idleTimeout.Milliseconds())
	}
	if s.Progress.Newest > beyond && !slices.ContainsFunc(s.splits, mayRepeat) {
		s.seam.History = nil
	}
}

// A print stands for so many equal events.
type print struct {
	at    int64
	hash  uint64
	count int64
}

func comparePrints(a, b print) int {
	if a.at != b.at {
		return cmp.Compare(a.at, b.at)
	}
	return cmp.Compare(a.hash, b.hash)
}

// prints are sorted and distinct.
type prints []print

// use takes one event away, if there is such.
func (ps prints) use(at int64, hash uint64) bool {
	i, found := slices.BinarySearchFunc(ps, print{at: at, hash: hash}, comparePrints)
	if found = found && ps[i].count > 0; found {
		ps[i].count--
	}
	return found
}

func (ps prints) MarshalJSON() ([]byte, error) {
	data, previous := make([]byte, 0, 12*len(ps)), int64(0)
	for _, p := range ps {
		if p.count > 0 {
			data = binary.AppendVarint(binary.AppendVarint(data, p.at-previous), p.count)
			data, previous = binary.LittleEndian.AppendUint64(data, p.hash), p.at
		}
	}
	return json.Marshal(data)
}

func (ps *prints) UnmarshalJSON(text []byte) error {
	var data []byte
	if err := json.Unmarshal(text, &data); err != nil {
		return err
	}
	for at := int64(0); len(data) > 0; {
		step, a := binary.Varint(data)
		count, b := binary.Varint(data[max(a, 0):])
		if a <= 0 || b <= 0 || len(data) < a+b+8 {
			return errors.New("the fingerprints are damaged")
		}
		at += step
		*ps, data = append(*ps, print{at, binary.LittleEndian.Uint64(data[a+b:]), count}), data[a+b+8:]
	}
	return nil
}
