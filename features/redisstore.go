package features

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/featurepipe/featurepipe/streaming"
	"github.com/featurepipe/featurepipe/streaming/connector"
)

// A RedisStore is a [Store] that reads what jobs publish with [PublishTo]. A lookup
// takes one round trip, whatever its number of views and keys.
type RedisStore struct {
	client   *redis.Client
	services []*service
	views    sync.Map // name to *publishedView
}

// A publishedView is what the store last knew of a view. Each lookup checks it.
type publishedView struct {
	head   head
	layout *layout
}

// OpenRedis returns the store at a URL such as redis://localhost:6379/0. It need not
// be up yet. Jobs supply the code of custom aggregates.
func OpenRedis(ctx context.Context, url string, jobs ...*streaming.Job) (*RedisStore, error) {
	client, err := newRedisClient(url)
	if err != nil {
		return nil, err
	}
	if err := checkEviction(ctx, client); connector.IsPermanent(err) || redis.IsAuthError(errors.Unwrap(err)) {
		return nil, errors.Join(err, client.Close())
	}
	return &RedisStore{client: client, services: servicesOf(jobs)}, nil
}

// Close releases the connections.
func (s *RedisStore) Close() error { return s.client.Close() }

func (s *RedisStore) unreachable(err error) error {
	return fmt.Errorf("%w: Redis at %s: %w", ErrUnavailable, s.client.Options().Addr, err)
}

func incomplete(view string) error {
	return fmt.Errorf("%w: view %q is not complete in Redis; its job fills it while it runs", ErrUnavailable, view)
}

func (s *RedisStore) viewNames(ctx context.Context) ([]string, error) {
	names, err := s.client.SMembers(ctx, viewsKey).Result()
	if err != nil {
		return nil, s.unreachable(err)
	} else if len(names) == 0 {
		return nil, fmt.Errorf("%w: no job has published to this Redis, or it was emptied", ErrUnavailable)
	}
	slices.Sort(names)
	return names, nil
}

// load reads a view's head and layout.
func (s *RedisStore) load(ctx context.Context, name string) (*publishedView, error) {
	values, err := s.client.MGet(ctx, headKey(name), layoutKey(name)).Result()
	if err != nil {
		return nil, s.unreachable(err)
	}
	sealedHead, hasHead := values[0].(string)
	sealedLayout, hasLayout := values[1].(string)
	if !hasHead || !hasLayout {
		names, err := s.viewNames(ctx)
		if _, seen := s.views.Load(name); err != nil {
			return nil, err
		} else if seen || slices.Contains(names, name) {
			return nil, incomplete(name)
		}
		return nil, unknownView(name, names)
	}
	view := &publishedView{layout: new(layout)}
	if view.head, err = readHead(name, sealedHead); err != nil {
		return nil, err
	}
	text, err := unseal(layoutKey(name), []byte(sealedLayout))
	if err == nil {
		err = json.Unmarshal(text, view.layout)
	}
	if err != nil {
		return nil, err
	}
	attachCode(view.layout, s.services)
	s.views.Store(name, view)
	return view, nil
}

// Catalogue implements [Store]. With the error for a view that is not complete, it
// still returns the others.
func (s *RedisStore) Catalogue(ctx context.Context) (views []ViewInfo, err error) {
	names, err := s.viewNames(ctx)
	for _, name := range names {
		view, loadErr := s.load(ctx, name)
		if err = cmp.Or(err, loadErr); loadErr == nil {
			views = append(views, view.layout.info(view.head.Clock))
		}
	}
	return views, err
}

var errOutdated = fmt.Errorf("%w: a view in Redis keeps changing", ErrUnavailable)

// Lookup implements [Store].
func (s *RedisStore) Lookup(ctx context.Context, request Request) ([]Result, error) {
	results, err := s.lookup(ctx, request, false)
	// A job may have switched generations, or gained a feature.
	if errors.Is(err, ErrUnknown) || errors.Is(err, ErrNeedsCode) || errors.Is(err, ErrInvalid) || errors.Is(err, errOutdated) {
		return s.lookup(ctx, request, true)
	}
	return results, err
}

func (s *RedisStore) lookup(ctx context.Context, request Request, reload bool) (results []Result, err error) {
	if len(request.Queries) == 0 {
		return nil, nil
	}
	views, lookups, now := make([]*publishedView, len(request.Queries)), make([]*lookup, len(request.Queries)), wallClock()
	var keys []string
	for i, query := range request.Queries {
		if known, ok := s.views.Load(query.View); ok && !reload {
			views[i] = known.(*publishedView)
		} else if views[i], err = s.load(ctx, query.View); err != nil {
			return nil, err
		}
		if lookups[i], err = newLookup(views[i].layout, query, request.At, now); err != nil {
			return nil, err
		}
		keys = append(slices.Grow(keys, len(query.Keys)+1), headKey(query.View))
		prefix := rowPrefix(query.View, views[i].head.Generation)
		for _, key := range lookups[i].keys {
			if key.Bytes != nil {
				keys = append(keys, prefix+string(key.Encoding()))
			}
		}
	}
	values, err := s.client.MGet(ctx, keys...).Result()
	if err != nil {
		return nil, s.unreachable(err)
	}
	for i, q := range lookups {
		used, err := views[i].answer(q, keys, values)
		if err != nil {
			return nil, err
		}
		keys, values, results = keys[used:], values[used:], append(results, q.result)
	}
	return results, nil
}

// answer takes a head and then the rows of the keys that are not null.
func (v *publishedView) answer(q *lookup, keys []string, values []any) (used int, err error) {
	sealed, complete := values[0].(string)
	if !complete {
		return 0, incomplete(v.layout.Name)
	}
	h, err := readHead(v.layout.Name, sealed)
	if err != nil {
		return 0, err
	} else if h.Generation != v.head.Generation || h.Layout != v.head.Layout {
		return 0, errOutdated
	}
	used = 1
	var buf []byte
	for i, key := range q.keys {
		var stored []byte
		if key.Bytes != nil {
			if sealed, found := values[used].(string); found {
				buf = append(buf[:0], sealed...)
				if stored, err = unseal(keys[used], buf); err != nil {
					return 0, err
				}
			}
			used++
		}
		if err := q.answer(i, stored, h.Clock); err != nil {
			return 0, err
		}
	}
	return used, nil
}
