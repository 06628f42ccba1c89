// Package report owns how any benchmark's results are shown: progress, text tables, JSON, and a self-contained HTML page.
// It knows no benchmark. All the strings that it is given are plain text.
package report

import (
	"encoding/json"
	"fmt"
	"image"
	"io"
	"strings"
	"time"
	"unicode/utf8"

	"rcuda/proto/hello"
)

// Version is that of the JSON format.
const Version = 1

// Document is the outcome of one run.
type Document struct {
	Title    string
	Started  time.Time
	Failure  string // why the run stopped early, if it did
	Facts    []Fact
	Headline []Fact // the few figures that HTML shows first
	Advice   string // what they mean for the reader
	Targets  []Target
	Sections []Section
	Results  map[string]any // each benchmark's figures, for JSON
}

// Fact says something about the setting of a run, such as its machine.
type Fact struct{ Name, Value string }

// Section is one topic. Charts and pictures appear only in HTML.
type Section struct {
	Title    string
	Notes    []string
	Charts   []Chart
	Tables   []Table
	Pictures []Picture
}

// Table has labels in its first column, and figures in the others.
type Table struct {
	Title string
	Head  []string
	Rows  [][]string
}

// Add appends a row.
func (t *Table) Add(cells ...string) { t.Rows = append(t.Rows, cells) }

// Picture is an image with a caption.
type Picture struct {
	Caption string
	Image   image.Image
}

// WriteJSON writes the figures without their presentation.
func (d *Document) WriteJSON(w io.Writer) error {
	facts := map[string]string{}
	for _, f := range d.Facts {
		facts[strings.ReplaceAll(strings.ToLower(f.Name), " ", "_")] = f.Value
	}
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(struct {
		Version int               `json:"version"`
		Started time.Time         `json:"started"`
		Failure string            `json:"failure,omitempty"`
		Facts   map[string]string `json:"facts"`
		Targets []Target          `json:"targets"`
		Results map[string]any    `json:"results"`
	}{Version, d.Started, d.Failure, facts, append([]Target{}, d.Targets...), d.Results})
}

// WriteText writes the document for a terminal.
func (d *Document) WriteText(w io.Writer) error {
	var text strings.Builder
	width := 0
	for _, f := range d.Facts {
		width = max(width, utf8.RuneCountInString(f.Name))
	}
	for _, f := range d.Facts {
		fmt.Fprintf(&text, "%-*s  %s\n", width, f.Name, hello.Printable(f.Value))
	}
	sections := d.Sections
	if len(d.Targets) > 0 { // last, where a terminal leaves them in view
		sections = append(sections[:len(sections):len(sections)], targetSection(d.Targets))
	}
	for _, s := range sections {
		fmt.Fprintf(&text, "\n== %s ==\n", hello.Printable(s.Title))
		for _, note := range s.Notes {
			wrap(&text, note)
		}
		for _, t := range s.Tables {
			t.write(&text)
		}
	}
	if d.Advice != "" {
		text.WriteByte('\n')
		wrap(&text, d.Advice)
	}
	if d.Failure != "" {
		text.WriteString("\nThe run stopped early, so these results are incomplete.\n")
	}
	_, err := io.WriteString(w, text.String())
	return err
}

func wrap(text *strings.Builder, paragraph string) {
	const width = 100
	line := ""
	for word := range strings.FieldsSeq(paragraph) {
		if line != "" && len(line)+len(word) >= width {
			text.WriteString(line[1:] + "\n")
			line = ""
		}
		line += " " + hello.Printable(word)
	}
	text.WriteString(strings.TrimPrefix(line, " ") + "\n")
}

func (t Table) write(text *strings.Builder) {
	text.WriteByte('\n')
	if t.Title != "" {
		text.WriteString(hello.Printable(t.Title) + "\n")
	}
	rows := append([][]string{t.Head}, t.Rows...)
	widths := make([]int, len(t.Head))
	for _, row := range rows {
		for i, cell := range row {
			widths[i] = max(widths[i], utf8.RuneCountInString(cell))
		}
	}
	for _, row := range rows {
		line := fmt.Sprintf("%-*s", widths[0], hello.Printable(row[0]))
		for i, cell := range row[1:] {
			line += fmt.Sprintf("  %*s", widths[i+1], hello.Printable(cell))
		}
		text.WriteString(strings.TrimRight(line, " ") + "\n")
	}
}
