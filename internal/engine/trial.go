package engine

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/featurepipe/featurepipe/schemas"
)

// Functions cannot be compared, but what they do can. A checkpoint keeps a sample of each
// stream that starts a chain of stateless operators, and what became of each record at
// the ends of the chain. A job that resumes tries the same records on its own code.

// A Trial takes one record through stateless operators, apart from the running job.
type Trial struct {
	task     *Task
	outcomes map[string]uint64
	// unfit says that the record must not be kept.
	unfit bool
}

// Note records what reached the end of a chain, such as a feature, under a stable name.
func (t *Trial) Note(name string, outcome []byte) { t.outcomes[name] += xxh3.Hash(outcome) }

// Trace adds a step to the trials of a stream's records. It must have no other effect.
func (s Stream[T]) Trace(step func(*Trial, T)) { s.node.traces = append(s.node.traces, step) }

// Derive is [Stream.Trace] for a stateless operator, whose step emits to its output.
func Derive[In, Out any](in Stream[In], out Stream[Out], step func(record In, emit func(Out))) {
	out.node.derived = true
	in.Trace(func(t *Trial, record In) { step(record, func(result Out) { out.try(t, result) }) })
}

func (s Stream[T]) try(t *Trial, record T) {
	for _, step := range s.node.traces {
		step(t, record)
	}
}

// KeepSamples turns that on for a job.
func (j *Job) KeepSamples() { j.sampled = true }

// Differs tells how the end of a chain now behaves differently, or returns "".
// It is for a service's review.
func (r *Run) Differs(name string) string { return r.Job.differences[name] }

const (
	samplePrefix = "sample of "
	// Records are of one kind if they reach the same ends. Rare kinds then have their share.
	sampleKinds, samplesOfAKind = 16, 64
	largestSample               = 4 << 10
)

type sample[T any] struct {
	task   *Task
	stream Stream[T]
	codec  *schemas.Codec[T]
	kinds  map[uint64][]tried

	seen, next int64
	_          pad
}

type tried struct {
	record   []byte
	outcomes map[string]uint64
}

// A savedSample has, for each end, two bytes of each record's outcome.
type savedSample struct {
	Shape    string            `json:"shape"`
	Records  [][]byte          `json:"records"`
	Outcomes map[string][]byte `json:"outcomes"`
}

// sampler returns the consumer that samples a stream in a task, or nil if there is no need.
func (s Stream[T]) sampler(t *Task) func(T) {
	if !s.node.job.sampled || s.node.derived || t.Run.Goal != nil {
		return nil
	}
	// Even a stream that now leads nowhere must be tried, as it may have led somewhere.
	name := fmt.Sprint(samplePrefix, t.stage.id, " ", t.samples)
	t.samples++
	codec, err := schemas.NewCodec[T]()
	if err != nil || len(s.node.traces) == 0 && t.Run.Restored.Notes[name] == nil {
		return nil
	}
	kept := &sample[T]{task: t, stream: s, codec: codec, kinds: map[uint64][]tried{}}
	for i, part := range t.Note(name, kept.save) {
		if i%t.Count == t.Index {
			t.Fail(kept.retry(part))
		}
	}
	return func(record T) {
		// It takes every record at first, and later one in a thousand.
		if kept.seen++; kept.seen > kept.next {
			kept.next = kept.seen + min(kept.seen/512, 1000)
			_, _ = kept.add(record) // The job itself is about to meet a panic.
		}
	}
}

func (s *sample[T]) add(record T) (outcomes map[string]uint64, err error) {
	defer Recover(&err, "a recent event")
	trial := Trial{task: s.task, outcomes: map[string]uint64{}}
	s.stream.try(&trial, record)
	var kind uint64
	for name := range trial.outcomes {
		kind += xxh3.HashString(name)
	}
	same, known := s.kinds[kind]
	if encoded := s.codec.Append(nil, &record); !trial.unfit && len(encoded) <= largestSample && (known || len(s.kinds) < sampleKinds) {
		s.kinds[kind] = append(same[max(0, len(same)+1-samplesOfAKind):], tried{encoded, trial.outcomes})
	}
	return trial.outcomes, nil
}

// digest is zero only for no outcome.
func digest(outcomes map[string]uint64, name string) uint16 {
	if outcome, reached := outcomes[name]; reached {
		return uint16(1 + outcome%0xffff)
	}
	return 0
}

func (s *sample[T]) save() ([]byte, error) {
	saved := savedSample{Shape: s.codec.Type(), Outcomes: map[string][]byte{}}
	all := slices.Concat(slices.Collect(maps.Values(s.kinds))...)
	for i, t := range all {
		saved.Records = append(saved.Records, t.record)
		for name := range t.outcomes {
			if saved.Outcomes[name] == nil {
				saved.Outcomes[name] = make([]byte, 2*len(all))
			}
			binary.LittleEndian.PutUint16(saved.Outcomes[name][2*i:], digest(t.outcomes, name))
		}
	}
	return json.Marshal(saved)
}

// retry takes a saved sample over, and tells the run where its outcomes have changed.
func (s *sample[T]) retry(part []byte) error {
	var saved savedSample
	if err := json.Unmarshal(part, &saved); err != nil {
		return err
	}
	differences, changed := s.task.Run.Job.differences, map[string]int{}
	converter, err := schemas.NewConverter(saved.Shape, s.codec.Type())
	for i := 0; i < len(saved.Records) && err == nil; i++ {
		var outcomes map[string]uint64
		if outcomes, err = s.addStored(converter, saved.Records[i]); err != nil {
			break
		}
		for name := range outcomes {
			if saved.Outcomes[name] == nil {
				changed[name]++
			}
		}
		for name, before := range saved.Outcomes {
			if binary.LittleEndian.Uint16(before[2*i:]) != digest(outcomes, name) {
				changed[name]++
			}
		}
	}
	if s.task.Run.Restarted { // It is the same code.
		return nil
	}
	for name, count := range changed {
		differences[name] = fmt.Sprintf("it treats %d of %d recent events differently", count, len(saved.Records))
	}
	for name := range saved.Outcomes {
		if err != nil {
			differences[name] = fmt.Sprintf("it cannot be tried on recent events (%v)", err)
		}
	}
	return nil
}

func (s *sample[T]) addStored(converter *schemas.Converter, stored []byte) (map[string]uint64, error) {
	var record T
	converted, _, err := converter.Convert(nil, stored)
	if err == nil {
		_, err = s.codec.Decode(converted, &record)
	}
	if err != nil {
		return nil, err
	}
	return s.add(record)
}

// Trace adds the end of a chain, for the records whose key is not null.
func (k Keyed[K, T]) Trace(end func(t *Trial, key []byte, record T)) {
	k.stream.Trace(func(t *Trial, record T) {
		if key, notNull := k.codec.Append(nil, k.key(record)); notNull {
			end(t, key, record)
		}
	})
}

// reportInputs refuses a keyed operator that now gets other records or keys. One that
// judges its own input is left to that.
func (r *Run) reportInputs() {
	for _, stage := range r.Job.stages {
		_, existed := r.Restored.Notes["progress of "+stage.id]
		if how := r.Differs(stage.id); how != "" && existed && !stage.Judges && !slices.Contains(r.KeepState, stage.id) {
			r.Report(Change{"state", stage.id, Refused, fmt.Sprintf("a filter or key before it has changed: %s. "+
				"Give it another id to start afresh, or pass --keep-state %q (Config.KeepState)", how, stage.id)})
		}
	}
}
