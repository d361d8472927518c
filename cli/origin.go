package cli

import (
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"runtime/debug"
	"strings"
)

const modulePath = "github.com/featurepipe/featurepipe"

// An origin says where this program's copy of featurepipe came from.
type origin struct {
	// version is empty unless the go command might fetch this very code by it.
	version string
	// sum is set if the go command did fetch it. If not, source is a checkout.
	sum string
	// source is the directory that was compiled, if it still exists.
	source string
}

func buildInfo() *debug.BuildInfo {
	if info, ok := debug.ReadBuildInfo(); ok {
		return info
	}
	return &debug.BuildInfo{}
}

// compiledFrom is the root of this module as the compiler saw it.
func compiledFrom() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Dir(filepath.Dir(file))
}

func originOf(info *debug.BuildInfo, source string) (o origin) {
	for _, module := range append([]*debug.Module{&info.Main}, info.Deps...) {
		exact := module.Replace == nil && strings.HasPrefix(module.Version, "v") && !strings.HasSuffix(module.Version, "+dirty")
		if module.Path == modulePath && exact {
			o.version, o.sum = module.Version, module.Sum
		}
	}
	if _, err := os.Stat(filepath.Join(source, "go.sum")); err == nil && filepath.IsAbs(source) {
		o.source = source
	}
	return o
}

// invocation is how to start this program again from a shell.
func (a *app) invocation() string {
	info := buildInfo()
	switch builtByGoRun := strings.Contains(a.program, string(filepath.Separator)+"go-build"); {
	case !builtByGoRun:
		return shellWord(a.program)
	case info.Main.Sum != "":
		return "go run " + info.Path + "@" + info.Main.Version
	}
	return "go run ." + strings.TrimPrefix(info.Path, info.Main.Path)
}

var plainWord = regexp.MustCompile(`^[\w./:,@+-]+$`)

func shellWord(word string) string {
	if plainWord.MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
