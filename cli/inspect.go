package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/dustin/go-humanize"

	"github.com/featurepipe/featurepipe/checkpoint"
	"github.com/featurepipe/featurepipe/features"
	"github.com/featurepipe/featurepipe/internal/objects"
)

type inspectCommand struct {
	Path       string  `arg:"" help:"A savepoint, a data directory, or where its checkpoints are."`
	Checkpoint count   `placeholder:"N" help:"Read this checkpoint. Default: the newest."`
	Key        *string `placeholder:"KEY" help:"Print the state of this key, as JSON. A composite key is one CSV record."`
	State      string  `placeholder:"NAME" help:"With --key, print only this state or view."`
	Verify     bool    `help:"Check every checksum, of all checkpoints unless one is named, and fail on damage."`
	JSON       bool    `name:"json" help:"Print JSON."`
}

func (inspectCommand) Help() string {
	return `It lists the job, its sources' positions, its tables and its views, and changes nothing.

Examples:

    $0 inspect data
    $0 inspect savepoints/monday --key 42 --state user
    $0 inspect s3://backups/shop/monday --verify`
}

// A snapshot is a savepoint or a checkpoint.
type snapshot struct {
	*checkpoint.Manifest
	state    checkpoint.State
	kind     string
	retained []int64
	close    func() error
}

func (c *inspectCommand) Run(ctx context.Context, a *app) (err error) {
	if c.State != "" && c.Key == nil {
		return usagef("--state needs --key")
	}
	jobs, err := a.code("")
	if err != nil {
		return err
	}
	s, err := c.open(ctx)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.close()) }()
	store, err := features.ReadSnapshot(s.Manifest, s.state, jobs...)
	if err != nil {
		return err
	}
	if c.Key != nil {
		return c.printKey(ctx, a.stdout, s, store)
	}
	found, err := listContents(ctx, s, store)
	if found.Verified = c.Verify; err != nil {
		return err
	} else if c.JSON {
		return printJSON(a.stdout, found)
	}
	return found.print(a.stdout)
}

func (c *inspectCommand) open(ctx context.Context) (*snapshot, error) {
	savepoint, err := checkpoint.OpenSavepoint(ctx, c.Path)
	switch {
	case errors.Is(err, checkpoint.ErrNoSavepoint):
		return c.openCheckpoint(ctx)
	case err != nil:
		return nil, err
	case c.Checkpoint != 0:
		return nil, usagef("%s is a savepoint, so --checkpoint does not apply", c.Path)
	case c.Verify:
		err = savepoint.Verify()
	}
	return &snapshot{Manifest: &savepoint.Manifest, state: savepoint, kind: "savepoint", close: func() error { return nil }}, err
}

func (c *inspectCommand) openCheckpoint(ctx context.Context) (*snapshot, error) {
	storage := checkpoint.NewStorage(ctx, vfs.Default, c.Path)
	survey, err := storage.Survey()
	if err == nil && len(survey.IDs) == 0 && !objects.IsRemote(c.Path) {
		if storage, err = checkpoint.Open(ctx, vfs.Default, c.Path, ""); err == nil {
			survey, err = storage.Survey()
		}
	}
	if err != nil {
		return nil, err
	}
	ids := survey.IDs
	if len(ids) == 0 {
		return nil, fmt.Errorf("%s holds no checkpoint, and no whole savepoint", c.Path)
	} else if id := int64(c.Checkpoint); slices.Contains(ids, id) {
		ids, survey.RunDamage = []int64{id}, nil
	} else if id != 0 {
		return nil, fmt.Errorf("%s has no checkpoint %d, only %v", c.Path, id, ids)
	}
	if c.Verify {
		if err := errors.Join(survey.RunDamage, storage.Verify(ids...)); err != nil {
			return nil, err
		}
	}
	m, err := storage.Read(ids[len(ids)-1])
	if err != nil {
		return nil, err
	}
	db, err := storage.OpenReadOnly(m)
	if err != nil {
		return nil, err
	}
	return &snapshot{Manifest: m, state: db, kind: "checkpoint", retained: survey.IDs, close: db.Close}, nil
}

type contents struct {
	Kind       string           `json:"kind"`
	Job        string           `json:"job"`
	Checkpoint int64            `json:"checkpoint"`
	Retained   []int64          `json:"retained,omitempty"`
	Created    time.Time        `json:"created"`
	Format     int              `json:"format"`
	Verified   bool             `json:"verified"`
	Positions  []listedPosition `json:"positions"`
	Tables     []listedTable    `json:"tables"`
	Views      []listedView     `json:"views"`
}

type listedPosition struct {
	Source string `json:"source"`
	Split  string `json:"split"`
	Offset int64  `json:"offset"`
}

type listedTable struct {
	Name  string `json:"name"`
	Key   string `json:"key"`
	Type  string `json:"type"`
	Keys  int64  `json:"keys"`
	Bytes int64  `json:"bytes"`
}

type listedView struct {
	Name     string          `json:"name"`
	Features []listedFeature `json:"features"`
}

type listedFeature struct {
	Name      string `json:"name"`
	Aggregate string `json:"aggregate"`
	Type      string `json:"type"`
	Version   int    `json:"version"`
}

func listContents(ctx context.Context, s *snapshot, store features.Store) (contents, error) {
	c := contents{
		Kind: s.kind, Job: s.Job, Checkpoint: s.ID, Retained: s.retained, Created: s.Created,
		Format:    checkpoint.FormatVersion, // No other could have been opened.
		Positions: []listedPosition{}, Tables: []listedTable{}, Views: []listedView{},
	}
	for _, source := range s.Sources {
		var splits map[string]listedPosition
		for _, part := range s.State[source] {
			if err := json.Unmarshal(part, &splits); err != nil {
				return c, err
			}
		}
		for _, split := range slices.Sorted(maps.Keys(splits)) {
			c.Positions = append(c.Positions, listedPosition{source, split, splits[split].Offset})
		}
	}
	for _, name := range slices.Sorted(maps.Keys(s.Tables)) {
		table := listedTable{Name: name, Key: s.Tables[name].Key, Type: s.Tables[name].Type}
		err := s.state.Rows(name, nil, func(key, value []byte) error {
			table.Keys, table.Bytes = table.Keys+1, table.Bytes+int64(len(key)+len(value))
			return ctx.Err()
		})
		if c.Tables = append(c.Tables, table); err != nil {
			return c, err
		}
	}
	views, err := store.Catalogue(ctx)
	for _, view := range views {
		listed := listedView{Name: view.Name}
		for _, f := range view.Features {
			listed.Features = append(listed.Features, listedFeature{f.Name, f.Aggregate, f.Type, f.Version})
		}
		c.Views = append(c.Views, listed)
	}
	return c, err
}

func (c contents) print(to io.Writer) error {
	lines := []string{
		"job\t" + c.Job,
		fmt.Sprintf("%s\t%s", c.Kind, map[string]string{
			"savepoint":  fmt.Sprint("of checkpoint ", c.Checkpoint),
			"checkpoint": fmt.Sprint(c.Checkpoint, " of ", c.Retained),
		}[c.Kind]),
		"created\t" + c.Created.Format(time.RFC3339),
		fmt.Sprint("format\t", c.Format),
	}
	if c.Verified {
		lines = append(lines, "checksums\tall match")
	}
	lines = append(lines, "", "SOURCE\tSPLIT\tOFFSET")
	for _, p := range c.Positions {
		lines = append(lines, fmt.Sprintf("%s\t%s\t%d", p.Source, p.Split, p.Offset))
	}
	lines = append(lines, "", "TABLE\tKEYS\tSIZE\tKEY\tTYPE")
	for _, t := range c.Tables {
		lines = append(lines, strings.Join([]string{t.Name, humanize.Comma(t.Keys), humanize.IBytes(uint64(t.Bytes)), cmp.Or(t.Key, "-"), t.Type}, "\t"))
	}
	if len(c.Views) > 0 {
		lines = append(lines, "", "VIEW\tFEATURE\tAGGREGATE\tTYPE\tVERSION")
	}
	for _, view := range c.Views {
		for _, f := range view.Features {
			lines = append(lines, fmt.Sprintf("%s\t%s\t%s\t%s\t%d", view.Name, f.Name, f.Aggregate, f.Type, f.Version))
		}
	}
	out := tabwriter.NewWriter(to, 0, 0, 2, ' ', 0)
	_, err := fmt.Fprintln(out, strings.Join(lines, "\n"))
	return errors.Join(err, out.Flush())
}

func printJSON(to io.Writer, value any) error {
	encoder := json.NewEncoder(to)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}
