package cli

import (
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/term"

	"github.com/featurepipe/featurepipe/backfill"
)

// A progressBar redraws one line of a terminal, and shows nothing anywhere else.
type progressBar struct{ terminal io.Writer }

func newProgressBar(out io.Writer) progressBar {
	if !isTerminal(out) {
		out = io.Discard
	}
	return progressBar{out}
}

func isTerminal(out io.Writer) bool {
	file, isFile := out.(*os.File)
	return isFile && term.IsTerminal(int(file.Fd()))
}

func (b progressBar) show(p backfill.Progress) {
	const width = 30
	if p.Total == 0 {
		b.draw(fmt.Sprintf("%-9s %s", p.Phase, counted(p.Done, "event")))
		return
	}
	done := int(p.Done * width / p.Total)
	b.draw(fmt.Sprintf("%-9s [%s%s] %d%%", p.Phase, strings.Repeat("=", done), strings.Repeat(" ", width-done), p.Done*100/p.Total))
}

func (b progressBar) clear() { b.draw("") }

func (b progressBar) draw(line string) {
	_, _ = fmt.Fprint(b.terminal, "\r\x1b[K", line) // The work matters more than its picture.
}
