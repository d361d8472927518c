package backfill

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/featurepipe/featurepipe/backfill/internal/table"
	"github.com/featurepipe/featurepipe/features"
	"github.com/featurepipe/featurepipe/internal/objects"
)

func checkWritable(ctx context.Context, path string) error {
	probe, err := objects.Create(ctx, path)
	if err == nil {
		probe.Abort()
	}
	return err
}

func (r *replay) write(ctx context.Context, set trainingSet, path string) (Summary, error) {
	stats := r.job.Stats()
	summary := Summary{Nulls: make([]int64, len(r.columns)), NullKeys: stats.NullKeys, SetAside: stats.DeadLetters, FirstDeadLetter: stats.FirstDeadLetter}
	summary.Events, _, _ = r.engine().Progress()
	if err := r.checkEvents(); err != nil {
		return Summary{}, err
	}
	for _, c := range r.columns {
		summary.Features = append(summary.Features, r.name(c))
	}
	schema, err := r.schema(set.leading())
	if err != nil {
		return Summary{}, err
	}
	out, err := table.Create(ctx, path, schema)
	if err != nil {
		return Summary{}, err
	}
	defer out.Abort()
	for r.meter.rows.Store(set.rows()); ; r.meter.written.Store(summary.Rows) {
		leading, page, err := set.next()
		if errors.Is(err, io.EOF) {
			break
		} else if err = errors.Join(err, ctx.Err()); err != nil {
			return Summary{}, err
		}
		added := r.featureColumns(page)
		for i, column := range added {
			summary.Nulls[i] += int64(column.NullN())
		}
		if err := out.Write(array.NewRecordBatch(schema, slices.Concat(leading.Columns(), added), leading.NumRows())); err != nil {
			return Summary{}, err
		}
		summary.Rows += leading.NumRows()
	}
	if err := out.Commit(); err != nil {
		return Summary{}, err
	}
	if summary.DeadLetters, err = r.keepDeadLetters(ctx, path); err != nil {
		return Summary{}, fmt.Errorf("write the dead letters: %w", err)
	}
	return summary, nil
}

func (r *replay) featureColumns(page []answers) (columns []arrow.Array) {
	byView := make([][]arrow.Array, len(r.views))
	var builders sync.WaitGroup
	for i, view := range r.views {
		builders.Go(func() { byView[i] = page[i].columns(view) })
	}
	builders.Wait()
	for _, c := range r.columns {
		columns = append(columns, byView[c.view][c.feature])
	}
	return columns
}

// definitions are what an output records of the job that made it.
type definitions struct {
	Version  int          `json:"version"`
	Job      string       `json:"job"`
	AsKnown  bool         `json:"as_known"`
	Features []definition `json:"features"`
}

type definition struct {
	Column    string            `json:"column"`
	Key       []features.Column `json:"key"`
	Aggregate string            `json:"aggregate"`
	Type      string            `json:"type"`
	// Window and Hop are zero for a lifetime.
	Window  int64 `json:"window_ms"`
	Hop     int64 `json:"hop_ms"`
	Version int   `json:"version"`
}

func (r *replay) schema(leading *arrow.Schema) (*arrow.Schema, error) {
	fields, made := leading.Fields(), definitions{Version: 1, Job: r.engine().Name(), AsKnown: r.AsKnown}
	for _, c := range r.columns {
		name, f := r.name(c), r.views[c.view].Features[c.feature]
		if leading.HasField(name) {
			return nil, fmt.Errorf("the spine already has a column %q: remove or rename it, or choose other features", name)
		}
		fields = append(fields, arrow.Field{Name: name, Type: arrowType(f.Type), Nullable: true})
		made.Features = append(made.Features, definition{name, r.views[c.view].Key, f.Aggregate, f.Type, f.Window.Milliseconds(), f.Hop.Milliseconds(), f.Version})
	}
	text, err := json.Marshal(made)
	return arrow.NewSchema(fields, new(arrow.NewMetadata([]string{table.MetadataKey}, []string{string(text)}))), err
}

// keepDeadLetters puts them beside the output, under a name that readers of a
// directory skip, and returns that name if there are any.
func (r *replay) keepDeadLetters(ctx context.Context, output string) (string, error) {
	name := strings.LastIndexAny(output, "/"+string(filepath.Separator)) + 1
	path := output[:name] + "_" + output[name:] + ".dead-letters.jsonl"
	dir := filepath.Join(r.dataDir(), "dead-letters")
	found, err := os.ReadDir(dir)
	if err != nil {
		return "", err
	} else if len(found) == 0 {
		_ = objects.Delete(ctx, path) // An earlier run's would mislead, but is not worth failing for.
		return "", nil
	}
	letters, err := os.Open(filepath.Join(dir, found[0].Name())) // A batch run has one checkpoint, and so one file.
	if err != nil {
		return "", err
	}
	defer letters.Close()
	kept, err := objects.Create(ctx, path)
	if err != nil {
		return "", err
	}
	defer kept.Abort()
	if _, err := io.Copy(kept, letters); err != nil {
		return "", err
	}
	return path, kept.Commit()
}
