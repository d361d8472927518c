package kafka

import "sync"

// An inbox is a queue whose senders never wait.
type inbox[T any] struct {
	ready chan struct{}
	mu    sync.Mutex
	items []T
}

func newInbox[T any]() *inbox[T] { return &inbox[T]{ready: make(chan struct{}, 1)} }

// put signals ready, even with no items.
func (b *inbox[T]) put(items ...T) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.items = append(b.items, items...)
	select {
	case b.ready <- struct{}{}:
	default:
	}
}

// take empties the inbox and clears the signal.
func (b *inbox[T]) take() []T {
	b.mu.Lock()
	defer b.mu.Unlock()
	select {
	case <-b.ready:
	default:
	}
	items := b.items
	b.items = nil
	return items
}
