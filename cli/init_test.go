package cli

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheStepsThatInitPrintsWorkOffline(t *testing.T) {
	t.Chdir(t.TempDir())
	_, steps, _ := strings.Cut(prog.ok(t, "init", "Ada's features"), "Next:")
	shell := exec.CommandContext(t.Context(), "sh", "-ec", steps)
	shell.Env = append(os.Environ(), "GOPROXY=off", "GOWORK=off")
	output, err := shell.CombinedOutput()
	require.NoError(t, err, "%s", output)
	require.Regexp(t, `ok\s+example.com/ada-s-features`, string(output))
	require.Contains(t, string(output), `{"customer_id":"ada","orders_24h":2,"orders_7d":3,"large_orders_7d":1,`+
		`"spend_24h":36.5,"spend_7d":156.5,"products_7d":["tea","teapot","kettle"]}`)
}

func TestInitOverwritesNothing(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "main.go"), []byte("mine"), 0o600))
	require.Contains(t, prog.fails(t, 1, "init", dir), "main.go exists")
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	require.Len(t, entries, 1)
}

func TestInitRequiresTheCodeThatItWasBuiltFrom(t *testing.T) {
	const pseudo = "v0.0.0-20260101000000-0123456789ab"
	here, gone := t.TempDir(), filepath.Join(t.TempDir(), "gone")
	require.NoError(t, os.WriteFile(filepath.Join(here, "go.sum"), nil, 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(here, "go.mod"), []byte("module golang.org/x/sync\n"), 0o600))
	fetched := debug.Module{Path: modulePath, Version: pseudo, Sum: "h1:zip="}
	built := func(version string) debug.BuildInfo {
		return debug.BuildInfo{Main: debug.Module{Path: modulePath, Version: version}}
	}
	users := func(dep debug.Module) debug.BuildInfo {
		return debug.BuildInfo{Main: debug.Module{Path: "example.com/mine"}, Deps: []*debug.Module{&dep}}
	}
	byVersion, byCheckout := "require "+modulePath+" "+pseudo, `=> "`+here+`"`
	for name, test := range map[string]struct {
		info                debug.BuildInfo
		source, goMod, step string
	}{
		"go install":               {debug.BuildInfo{Main: fetched}, here, byVersion, ""},
		"go install, copied away":  {debug.BuildInfo{Main: fetched}, gone, byVersion, "go mod tidy"},
		"checkout":                 {built("(devel)"), here, byCheckout, ""},
		"checkout, maybe unpushed": {built(pseudo), here, byCheckout, ""},
		"checkout, copied away":    {built(pseudo), gone, byVersion, "go mod tidy"},
		"changed, copied away":     {built(pseudo + "+dirty"), gone, "", "go get"},
		"unknown, copied away":     {built("(devel)"), gone, "", "go get"},
		"a user's program":         {users(fetched), here, byVersion, ""},
		"a user's replacement":     {users(debug.Module{Path: modulePath, Version: pseudo, Replace: &debug.Module{}}), here, byCheckout, ""},
	} {
		from := originOf(&test.info, test.source)
		files, err := projectFiles("p", from)
		require.NoError(t, err, name)
		goMod, steps := string(files["go.mod"]), strings.Join(from.setup(), "\n")
		require.Contains(t, goMod, test.goMod, name)
		require.Equal(t, test.goMod != "", strings.Contains(goMod, "require"), name)
		require.Equal(t, test.goMod == byCheckout, strings.Contains(goMod, "replace"), name)
		require.Contains(t, steps, test.step, name)
		require.Equal(t, test.step == "", steps == "", name)
		if test.source == here && test.goMod == byVersion {
			// The second sum is the published one of that go.mod's text.
			require.Equal(t, modulePath+" "+pseudo+" h1:zip=\n"+modulePath+" "+pseudo+"/go.mod h1:RxMgew5VJxzue5/jJTE5uejpjVlOe/izrB70Jof72aM=\n",
				string(files["go.sum"]), name)
		}
	}
}
