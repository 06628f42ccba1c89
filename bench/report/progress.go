package report

import (
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// Progress says what a benchmark is doing: on one line of a terminal, or else on a line for each step.
type Progress struct {
	out     io.Writer
	columns int // 0 unless out is a terminal
	started time.Time
}

// NewProgress starts the clock.
func NewProgress(out io.Writer) *Progress {
	p := &Progress{out: out, started: time.Now()}
	if file, ok := out.(*os.File); ok && os.Getenv("TERM") != "dumb" {
		if size, err := unix.IoctlGetWinsize(int(file.Fd()), unix.TIOCGWINSZ); err == nil {
			p.columns = int(size.Col)
		}
	}
	return p
}

// Step announces what comes next.
func (p *Progress) Step(format string, args ...any) {
	seconds := int(time.Since(p.started).Seconds())
	line := fmt.Sprintf("[%d:%02d] %s", seconds/60, seconds%60, fmt.Sprintf(format, args...))
	if p.columns == 0 {
		fmt.Fprintln(p.out, line)
	} else {
		fmt.Fprintf(p.out, "\r\x1b[K%.*s", p.columns-1, line)
	}
}

// Clear leaves the terminal ready for other output.
func (p *Progress) Clear() {
	if p.columns > 0 {
		fmt.Fprint(p.out, "\r\x1b[K")
	}
}
