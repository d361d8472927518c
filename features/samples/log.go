package samples

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"math/rand/v2"
	"os"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/featurepipe/featurepipe/features"
	"github.com/featurepipe/featurepipe/schemas"
)

// Options configure a [Log]. The zero value of a field selects its default.
type Options struct {
	// Rate is the share of rows to keep: by default, 0.001.
	Rate float64
	// Limit is the bytes that the directory may hold, past which its oldest files are
	// deleted: by default, 1 GiB. Each further writer may add one file of up to 16 MiB.
	Limit  int64
	Logger *slog.Logger
}

const (
	queueRows = 1 << 14
	// Rows gather for a pause, so that they share one reading of the catalogue.
	pause        = 50 * time.Millisecond
	writeTimeout = 10 * time.Second
	warnEvery    = time.Minute
)

// A Log is a store that keeps a sample of another's answers. No lookup waits for it or
// fails by it: a row that cannot be written is dropped, counted and logged.
type Log struct {
	features.Store
	logMiss float64 // the logarithm of the chance that a row is not sampled
	queue   chan servedRow
	dropped atomic.Int64
	stop    func()
	writer  sync.WaitGroup

	// The writer's side.
	logger    *slog.Logger
	files     appender
	catalogue []features.ViewInfo
	failure   error // the last since the last warning
	reported  int64 // of the dropped rows
	warned    time.Time
}

type servedRow struct {
	features.Row
	view   string
	key    features.Key
	names  []string
	served time.Time
}

// Open starts to sample a store's answers into a directory, which it creates if need be.
func Open(store features.Store, dir string, options Options) (*Log, error) {
	rate := cmp.Or(options.Rate, 0.001)
	if valid := rate > 0 && rate <= 1 && options.Limit >= 0; !valid {
		return nil, fmt.Errorf("samples need a rate above 0 and at most 1, and a positive limit, not %v and %d", rate, options.Limit)
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("make the directory for samples: %w", err)
	}
	ctx, stop := context.WithCancel(context.Background())
	l := &Log{
		Store: store, logMiss: math.Log1p(-rate), queue: make(chan servedRow, queueRows), stop: stop,
		logger: cmp.Or(options.Logger, slog.Default()), files: appender{dir: dir, limit: cmp.Or(options.Limit, 1<<30)},
	}
	l.writer.Go(func() {
		for tick := time.Tick(pause); ctx.Err() == nil; {
			select {
			case <-tick:
			case <-ctx.Done():
			}
			if l.writeQueued(); time.Since(l.warned) > warnEvery {
				l.warn()
			}
		}
	})
	return l, nil
}

// Close writes the rows that are waiting. It leaves the other store open.
func (l *Log) Close() {
	l.stop()
	l.writer.Wait()
	l.writeQueued()
	l.warn()
}

// Dropped counts the rows that were sampled but could not be written.
func (l *Log) Dropped() int64 { return l.dropped.Load() }

type exempt struct{}

// Exempt marks lookups that serve nobody, and are not to be sampled. Give it to
// serving.Server.Serve, whose own context is used only to probe the store's health.
func Exempt(ctx context.Context) context.Context { return context.WithValue(ctx, exempt{}, true) }

// Lookup implements [features.Store].
func (l *Log) Lookup(ctx context.Context, request features.Request) ([]features.Result, error) {
	results, err := l.Store.Lookup(ctx, request)
	if err != nil || ctx.Value(exempt{}) != nil {
		return results, err
	}
	next := l.gap()
	for i, result := range results {
		for ; next < len(result.Rows); next += 1 + l.gap() {
			// Copies are the log's own, and keep no large answer alive.
			query, row := request.Queries[i], result.Rows[next]
			row.Values, row.Statuses = slices.Clone(row.Values), slices.Clone(row.Statuses)
			select {
			case l.queue <- servedRow{row, query.View, slices.Clone(query.Keys[next]), slices.Clone(result.Features), time.Now()}:
			default:
				l.dropped.Add(1)
			}
		}
		next -= len(result.Rows)
	}
	return results, nil
}

// gap draws how many rows to pass over, so that most requests cost one draw.
func (l *Log) gap() int { return int(min(math.Log(1-rand.Float64())/l.logMiss, 1<<30)) }

func (l *Log) writeQueued() {
	waiting := len(l.queue)
	if waiting == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), writeTimeout)
	defer cancel()
	// A store that has just become unavailable still had the last catalogue.
	catalogue, catalogueErr := l.Catalogue(ctx)
	if catalogueErr == nil || len(catalogue) > len(l.catalogue) {
		l.catalogue = catalogue
	}
	var lines []byte
	for count := 0; waiting > 0; waiting-- {
		before := len(lines)
		var err error
		if lines, err = l.appendRow(lines, <-l.queue); err != nil {
			l.drop(1, cmp.Or(catalogueErr, err))
		} else if len(lines) > before {
			count++
		}
		if count > 0 && (waiting == 1 || len(lines) >= l.files.fileSize()/16) {
			if err := l.files.append(ctx, lines); err != nil {
				l.drop(count, err)
			}
			lines, count = lines[:0], 0
		}
	}
}

var errChanged = errors.New("the catalogue has changed since the lookup")

// appendRow appends nothing for a null key, which has no history to be checked against.
func (l *Log) appendRow(lines []byte, row servedRow) ([]byte, error) {
	at := slices.IndexFunc(l.catalogue, func(v features.ViewInfo) bool { return v.Name == row.view })
	if at < 0 {
		return lines, errChanged
	}
	view := l.catalogue[at]
	s := Sample{Job: view.Job, View: view.Name, Time: row.Time, Served: row.served}

	// A client may have sent text for a number.
	var parts schemas.KeyParts
	for _, part := range view.Key {
		parts = append(parts, schemas.KeyPart(part))
	}
	encoded, notNull, err := parts.Append(nil, row.key)
	if err != nil {
		return lines, errChanged
	} else if !notNull {
		return lines, nil
	}
	key, _ := parts.Decode(encoded)
	for i, part := range parts {
		s.Key = append(s.Key, Column{part.Name, key[i]})
	}

	for i, name := range row.names {
		at := slices.IndexFunc(view.Features, func(f features.FeatureInfo) bool { return f.Name == name })
		if at < 0 || row.Values[i] != nil && reflect.TypeOf(row.Values[i]).String() != view.Features[at].Type {
			return lines, errChanged
		}
		s.Features = append(s.Features, Feature{view.Features[at], row.Statuses[i], row.Values[i]})
	}
	if longer := s.appendLine(lines); len(longer)-len(lines) <= maxLine {
		return longer, nil
	}
	return lines, fmt.Errorf("a row of view %q is over the limit of %d bytes", view.Name, maxLine)
}

func (l *Log) drop(rows int, cause error) {
	l.dropped.Add(int64(rows))
	l.failure = cause
}

func (l *Log) warn() {
	if dropped := l.Dropped(); dropped > l.reported {
		l.logger.Warn("dropped samples", "rows", dropped-l.reported, "total", dropped,
			"cause", cmp.Or(l.failure, errors.New("they come faster than they can be written; lower the rate")))
		l.reported, l.failure, l.warned = dropped, nil, time.Now()
	}
}
