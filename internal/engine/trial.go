package engine

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"maps"
	"math"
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

// Differs tells how the end of a chain now behaves differently, or returns "", and
// whether any sampled record reached it. It is for a service's review.
func (r *Run) Differs(name string) (how string, tried bool) {
	how, tried = r.Job.differences[name]
	return how, tried
}

const (
	samplePrefix  = "sample of "
	mostSamples   = 1024
	largestSample = 4 << 10
)

type sample[T any] struct {
	task   *Task
	stream Stream[T]
	codec  *schemas.Codec[T]
	// A record's kind is the ends that it reaches and the fewest others do. Each kind has its share.
	kinds   map[string][]tried
	reached map[string]int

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

// sampler returns a stream's sample in a task, or nil if there is no need.
func (s Stream[T]) sampler(t *Task) *sample[T] {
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
	kept := &sample[T]{task: t, stream: s, codec: codec, kinds: map[string][]tried{}, reached: map[string]int{}}
	for i, part := range t.Note(name, kept.save) {
		if i%t.Count == t.Index {
			t.Fail(kept.retry(part))
		}
	}
	if t.Run.sifted { // Any of them may be an erased entity's.
		clear(kept.kinds)
	}
	return kept
}

// around tries copies, and only after the job has had the record, so that a function
// which changes its argument or keeps count cannot spoil the real results.
func (s *sample[T]) around(emit func(T)) func(T) {
	return func(record T) {
		if s.seen++; s.seen <= s.next {
			emit(record)
			return
		}
		// It takes every record at first, and later one in a thousand.
		s.next = s.seen + min(s.seen/512, 1000)
		encoded := s.codec.Append(nil, &record)
		if emit(record); len(encoded) <= largestSample {
			_, _ = s.add(encoded) // A panic is the job's own to meet.
		}
	}
}

func (s *sample[T]) add(encoded []byte) (outcomes map[string]uint64, err error) {
	defer Recover(&err, "a recent event")
	var record T
	if _, err := s.codec.Decode(encoded, &record); err != nil {
		return nil, err
	}
	trial := Trial{task: s.task, outcomes: map[string]uint64{}}
	if s.stream.try(&trial, record); trial.unfit {
		return trial.outcomes, nil
	}
	kind, fewest := "", math.MaxInt
	for _, name := range slices.Sorted(maps.Keys(trial.outcomes)) {
		if s.reached[name]++; s.reached[name] < fewest {
			kind, fewest = name, s.reached[name]
		} else if s.reached[name] == fewest {
			kind += "," + name
		}
	}
	same, share := s.kinds[kind], min(max(mostSamples/(len(s.kinds)+1), 4), 128)
	s.kinds[kind] = append(same[max(0, len(same)+1-share):], tried{encoded, trial.outcomes})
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
		var converted []byte
		if converted, _, err = converter.Convert(nil, saved.Records[i]); err == nil {
			outcomes, err = s.add(converted)
		}
		if err != nil {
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
	for name := range saved.Outcomes {
		if _, known := differences[name]; !known {
			differences[name] = ""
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
		_, existed := r.Restored.Notes[progressPrefix+stage.id]
		if how, _ := r.Differs(stage.id); how != "" && existed && !stage.Judges && !slices.Contains(r.KeepState, stage.id) {
			r.Report(Change{"state", stage.id, Refused, fmt.Sprintf("a filter or key before it has changed: %s. "+
				"Give it another id to start afresh, or pass --keep-state %q (Config.KeepState)", how, stage.id)})
		}
	}
}
