package cli

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"text/template"
	"time"

	"golang.org/x/mod/modfile"
)

//go:embed template
var templates embed.FS

type initCommand struct {
	Dir string `arg:"" help:"The project's directory, which is created if need be."`
}

func (initCommand) Help() string {
	return `It writes a Go module with a job, a few features, a test and sample events. It overwrites nothing.

Example:

    $0 init myfeatures`
}

func (c *initCommand) Run(a *app) error {
	from := originOf(buildInfo(), compiledFrom())
	if err := writeProject(c.Dir, from); err != nil {
		return err
	}
	steps := slices.Concat([]string{"cd " + shellWord(c.Dir)}, from.setup(), []string{
		"go test ./...",
		"go run . run --data data --input events.jsonl",
		"go run . get --data data --view customer ada",
		"go run . backfill --input events.jsonl --spine labels.csv --output training.csv",
	})
	_, err := fmt.Fprintf(a.stdout, "Wrote a project in %s. Next:\n\n  %s\n", c.Dir, strings.Join(steps, "\n  "))
	return err
}

// setup lists the commands that a new project needs before it builds.
func (o origin) setup() []string {
	switch {
	case o.source != "":
		return nil
	case o.version != "":
		return []string{"go mod tidy"}
	}
	return []string{
		"go get " + modulePath + "@latest  # or, for a checkout: go mod edit -replace " + modulePath + "=CHECKOUT",
		"go mod tidy",
	}
}

func writeProject(dir string, from origin) error {
	files, err := projectFiles(dir, from)
	if err != nil {
		return err
	}
	names := slices.Sorted(maps.Keys(files))
	for _, name := range names {
		if _, err := os.Lstat(filepath.Join(dir, name)); err == nil {
			return fmt.Errorf("%s exists, and init overwrites nothing", filepath.Join(dir, name))
		}
	}
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	for _, name := range names {
		if err := os.WriteFile(filepath.Join(dir, name), files[name], 0o666); err != nil {
			return err
		}
	}
	return nil
}

var notInModulePath = regexp.MustCompile(`[^a-z0-9_]+`)

func projectFiles(dir string, from origin) (map[string][]byte, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	name := strings.Trim(notInModulePath.ReplaceAllString(strings.ToLower(filepath.Base(dir)), "-"), "-")
	values := map[string]any{"Name": cmp.Or(name, "features"), "Version": from.version}
	// The sample is recent, so that events added to it are not taken for stray dates.
	values["DaysAgo"] = func(days int) string { return time.Now().UTC().AddDate(0, 0, -days).Format(time.DateOnly) }
	files := map[string][]byte{}
	if from.source != "" {
		if values["Requires"], files["go.sum"], err = from.dependencies(); err != nil {
			return nil, err
		}
		if from.sum == "" {
			values["Version"], values["Checkout"] = "v0.0.0", from.source
		}
	}
	for _, t := range template.Must(template.ParseFS(templates, "template/*")).Templates() {
		var text bytes.Buffer
		if err := t.Execute(&text, values); err != nil {
			return nil, err
		}
		files[strings.TrimSuffix(t.Name(), ".tmpl")] = text.Bytes()
	}
	return files, nil
}

// dependencies let a project build at once, offline, from the modules that built
// this program.
func (o origin) dependencies() (requires []*modfile.Require, sums []byte, err error) {
	sums, sumErr := os.ReadFile(filepath.Join(o.source, "go.sum"))
	goMod, modErr := os.ReadFile(filepath.Join(o.source, "go.mod"))
	parsed, parseErr := modfile.ParseLax("go.mod", goMod, nil)
	if err := errors.Join(sumErr, modErr, parseErr); err != nil {
		return nil, nil, err
	}
	if o.sum != "" {
		// The go command hashes a go.mod as a list of files with one entry.
		list := sha256.Sum256(fmt.Appendf(nil, "%x  go.mod\n", sha256.Sum256(goMod)))
		sums = fmt.Appendf(sums, "%[1]s %[2]s %[3]s\n%[1]s %[2]s/go.mod h1:%[4]s\n",
			modulePath, o.version, o.sum, base64.StdEncoding.EncodeToString(list[:]))
	}
	return parsed.Require, sums, nil
}
