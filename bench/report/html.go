package report

import (
	"bytes"
	_ "embed" // for the page's template
	"encoding/base64"
	"html/template"
	"image"
	"image/jpeg"
	"io"
)

//go:embed page.html
var pageSource string

var page = template.Must(template.New("page").Funcs(template.FuncMap{
	"draw":    Chart.draw,
	"width":   func() float64 { return chartWidth },
	"svg":     func(d *drawing) template.HTML { return template.HTML(d.svg.String()) }, // a drawing escapes its text
	"targets": targetSection,
	"verdict": func(cell string) bool { return cell == Met || cell == Missed },
	"dataURL": dataURL,
}).Parse(pageSource))

// WriteHTML writes one page, which has no script and loads nothing.
func (d *Document) WriteHTML(w io.Writer) error { return page.Execute(w, d) }

func dataURL(picture image.Image) (template.URL, error) {
	var encoded bytes.Buffer
	err := jpeg.Encode(&encoded, picture, &jpeg.Options{Quality: 90})
	return template.URL("data:image/jpeg;base64," + base64.StdEncoding.EncodeToString(encoded.Bytes())), err
}
