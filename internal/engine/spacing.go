package engine

import "unsafe"

// cacheLine is the unit in which processors share memory, with room for those that
// fetch lines in pairs.
const cacheLine = 128

// pad keeps what one goroutine writes for each record off the lines of its neighbours.
type pad [cacheLine]byte

// leaveSpace parts what was allocated before from what is allocated next. Tasks are
// built in turn, so their small objects, the variables that users' closures capture
// among them, would lie side by side, and each task's writes would stall the others.
// On two cores that cost a third of all processor time.
func (r *Run) leaveSpace() {
	const word, largest = 8, 512
	for size := word; size <= largest; size += word {
		for filled := 0; filled < cacheLine; filled += size {
			// The allocator keeps objects with and without pointers apart.
			r.spacers = append(r.spacers, make([]byte, size), make([]*byte, size/word))
		}
	}
}

// pull reads memory that another processor has just written. Met one record at a
// time, each line would be a wait; in a bare loop the waits overlap.
func pull[T any](values []T) (sum byte) {
	memory := unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), len(values)*int(unsafe.Sizeof(*new(T))))
	for i := 0; i < len(memory); i += 64 {
		sum += memory[i]
	}
	return sum
}

// reclaim empties a buffer that another processor has read. Writing over it in bulk
// takes its lines back, for the same reason.
func reclaim[T any](buffer *[]T) {
	clear(*buffer)
	*buffer = (*buffer)[:0]
}
